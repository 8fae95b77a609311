"""Compares every kernel, as the given run_kernel command computes it, with the installed one."""

import itertools
import math
import subprocess
import sys
from pathlib import Path

import torch

from liefm.codegen.program import PASSES, is_prebuilt
from liefm.kernels import launch

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import catalog

COUNT = 64
STEPS = list(filter(is_prebuilt, PASSES.values()))
torch.manual_seed(0)
for step, dtype in itertools.product(STEPS, (torch.float32, torch.float64)):
    inputs = catalog.operands(step.formula.name, (COUNT,), dtype)
    inputs[0][5] = math.nan
    inputs += [torch.randn(COUNT, *shape, dtype=dtype) for shape in step.inputs[len(inputs) :]]
    want = torch.cat([y.flatten().to(dtype) for y in launch.compute(step, inputs)])
    sizes = [dtype.itemsize, COUNT, len(inputs), *map(math.prod, step.inputs + step.outputs)]
    stdin = b"".join(x.numpy().tobytes() for x in inputs)
    raw = subprocess.check_output([*sys.argv[1:], step.symbol, *map(str, sizes)], input=stdin)
    tolerance = 64 * torch.finfo(dtype).eps
    got = torch.frombuffer(bytearray(raw), dtype=dtype)
    if step.formula.is_mask:
        got = got.view(torch.uint8)[:COUNT].to(dtype)
    torch.testing.assert_close(
        got, want, rtol=tolerance, atol=tolerance, equal_nan=True, msg=step.symbol
    )
print(f"{2 * len(STEPS)} kernels agree")
