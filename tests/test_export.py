"""Modules that use liefm, in ONNX Runtime and as plain ATen."""

import io
import math
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

import liefm
from liefm import so2, so3, sphere

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@liefm.fuse((2,), (2,))
def scaled_turn(v, x):
    return so2.act(so2.exp(v[:1] * v[1:]), x) * x.norm()


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.offset = torch.nn.Parameter(torch.tensor([math.pi - 0.01]))

    def forward(self, v):
        g = so2.retract(so2.exp(self.offset), v[:, :1], 0.125)
        return so2.log(g), so2.contains(g), scaled_turn(v[:, 1:3], v[:, 3:5])


def examples(dtype):
    v = torch.randn(9, 6, dtype=dtype)
    v[0], v[1, 0] = 1e-3, math.nan
    return v


def exported(module, v):
    return torch.export.export(module, (v[:4],), dynamic_shapes=[{0: torch.export.Dim("batch")}])


def in_onnx_runtime(program, *inputs):
    runtime = pytest.importorskip("onnxruntime")
    session = runtime.InferenceSession(program)
    feed = {spec.name: x.numpy() for spec, x in zip(session.get_inputs(), inputs, strict=True)}
    return tuple(map(torch.from_numpy, session.run(None, feed)))


def test_a_decomposed_program_loads_without_liefm(tmp_path):
    module, v = Model(), examples(torch.float32)
    program = exported(module, v)
    assert "liefm" in program.graph_module.code
    assert_close(program.module()(v), module(v), equal_nan=True, atol=0, rtol=0)
    torch.export.save(program.run_decompositions(), tmp_path / "model.pt2")
    torch.save([v, [y.detach() for y in module(v)]], tmp_path / "example.pt")
    code = """
import sys, torch
v, want = torch.load("example.pt")
torch.testing.assert_close(list(torch.export.load("model.pt2").module()(v)), want, equal_nan=True)
assert "liefm" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0


def test_onnx_keeps_float64_accuracy():
    pytest.importorskip("onnxscript")
    module, v = Model().double().eval(), examples(torch.float64)
    program = torch.onnx.export(exported(module, v), verbose=False).model_proto.SerializeToString()
    assert_close(in_onnx_runtime(program, v), module(v), equal_nan=True, atol=1e-13, rtol=0)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_the_older_onnx_exporter():
    pytest.importorskip("onnx")

    class Turn(torch.nn.Module):
        def forward(self, v):
            return (sphere.project(so3.from_quaternion(v[:, :4], order="wxyz")),)

    file, v = io.BytesIO(), examples(torch.float32)
    torch.onnx.export(Turn(), (torch.ones_like(v),), file, dynamo=False)
    assert_close(in_onnx_runtime(file.getvalue(), v), Turn()(v), equal_nan=True)
