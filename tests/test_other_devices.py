"""Flows on a stand-in for a device with no float64, such as Apple's, which also refuses CPU operands."""

import collections
import contextlib
import sys
from unittest.mock import Mock

import laws
import pytest
import torch
from flows import small
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import liefm
from liefm import Power, se2, sphere
from liefm.flows.train import loop

DEVICE = torch.device("meta")
COUNTS = collections.Counter()  # of what would be a launch on a GPU, and what would wait for it


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise TypeError("this device has no float64")
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=DEVICE, **layout
        )
        self.values_on_cpu = values
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, arguments=(), options=None):
        return run(op, arguments, options or {})


def run(op, arguments, options):
    tensors = [x for x in tree_leaves((arguments, options)) if isinstance(x, torch.Tensor)]
    involved = any(isinstance(x, OnDevice) for x in tensors)
    lands_here = options["device"] == DEVICE if options.get("device") else involved
    if not involved and not lands_here:
        return op(*arguments, **options)
    if not any(name in op.name() for name in ("copy", "index")):
        assert all(isinstance(x, OnDevice) or not x.dim() for x in tensors), f"two devices in {op}"
    name, moves = op.overloadpacket.__name__, options.get("device") and lands_here != involved
    indices = arguments[1] if name.startswith("index") and isinstance(arguments[1], list) else ()
    COUNTS["waits"] += bool(
        name in ("_local_scalar_dense", "nonzero", "is_nonzero")
        or (name == "_to_copy" and moves and not options.get("non_blocking"))
        or any(i is not None and (i.is_cpu or i.dtype == torch.bool) for i in indices)
    )
    COUNTS["launches"] += not (op.is_view or "empty" in name)
    plain, named = tree_map_only(OnDevice, lambda x: x.values_on_cpu, (arguments, options))
    result = op(*plain, **named | ({"device": torch.device("cpu")} if "device" in named else {}))
    if op._schema.is_mutable:
        return None if result is None else arguments[0]
    return tree_map_only(torch.Tensor, OnDevice, result) if lands_here else result


class Device(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        return run(op, arguments, options or {})


@pytest.fixture(autouse=True)
def _movable(monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    monkeypatch.setattr(torch.__future__, "_overwrite_module_params_on_conversion", True)


def counted(call, *arguments, **options):
    COUNTS.clear()
    call(*arguments, **options)
    return COUNTS.copy()


@pytest.fixture
def fused_optimiser(monkeypatch):
    """Training takes the stand-in for a GPU, and does 10 steps between waits."""
    monkeypatch.setattr(loop, "_FUSED_ON", (DEVICE.type,))
    monkeypatch.setattr(loop, "_AHEAD", 10)
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", Mock())
    monkeypatch.setattr(torch.nn.utils, "get_total_norm", lambda x, foreach: x[0].norm())


@pytest.mark.usefixtures("fused_optimiser")
@pytest.mark.parametrize(("space", "network"), [(sphere, liefm.GridMLP), (se2, liefm.FourierMLP)])
def test_training_steps_do_not_wait_for_the_device(space, network):
    points, model = laws.Law(space, "broad").data(40), small(space, network=network, width=8).model
    with Device():
        flow = liefm.Flow(space, model=model).adapt(points).to(DEVICE)
        options = {"batch_size": 8, "smoothing": 1}
        short, long = (counted(liefm.fit, flow, points, steps, **options) for steps in (1, 11))
    assert long["waits"] - short["waits"] == 1


@pytest.mark.usefixtures("fused_optimiser")
def test_a_device_that_runs_ahead_stands_still_from_a_bad_step_on():
    flow, losses = small(sphere, width=8), iter([1.0, 1.0, torch.nan, 1.0, 1.0])
    with Device():
        weight = flow.to(DEVICE).model.layers[0].weight
        start = weight.detach().cpu().clone()
        run = loop.Run(flow, lambda: weight.sum() * next(losses), 5, 0.1, 0)
        with pytest.raises(FloatingPointError, match="at step 2"):
            run.run("fit", False)
        moved = start - weight.detach().cpu()
    assert_close(moved, torch.full_like(moved, 0.1 * (0.8 + 1.0)), atol=1e-4, rtol=0)


@pytest.mark.parametrize("space", [sphere, se2], ids=str)
def test_a_solvers_steps_do_not_wait_for_the_device(space):
    flow, points = small(space, network=liefm.FourierMLP, width=8), laws.Law(space, "broad").data(3)
    with Device():
        flow.to(DEVICE)
        for call, given in ((flow.sample, 3), (flow.log_prob, points)):
            short, long = (counted(call, given, steps=steps) for steps in (1, 2))
            assert long["waits"] == short["waits"]
            assert long["launches"] > short["launches"]


@pytest.mark.parametrize(
    ("space", "method", "shape"),
    [(sphere, None, "tight"), (Power(se2, 2), None, "offset"), (se2, "coordinates", "broad")],
    ids=str,
)
def test_a_device_with_no_float64_gives_the_cpus_results(space, method, shape):
    points, results = laws.Law(space, shape).data(40), []
    given = {"mask": torch.rand(40, 2) < 0.9} if isinstance(space, Power) else {}
    few = {name: x[:3] for name, x in given.items()}
    for device in ("cpu", DEVICE):
        torch.manual_seed(0)
        flow = small(
            space, method, liefm.FourierMLP, width=8, coupling="independent" if given else "ot"
        )
        with Device():
            flow = flow.to(device)
            liefm.fit(
                flow, points, 2, batch_size=8, validation=0.1, smoothing=0 if given else 1, **given
            )
            made = [
                flow.loss(points[:3], **few).detach(),
                flow.log_prob(points[:3], steps=1, **few),
                *flow.sample_with_log_prob(2, 1, 0, **few),
                flow.sample(2, 1, 0, **few),
            ]
            results.append([x.cpu() for x in made])
    assert_close(*results, atol=1e-3, rtol=1e-4)
