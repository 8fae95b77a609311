"""Flows on a stand-in for a device with no float64, such as Apple's, which also refuses CPU operands."""

import contextlib

import laws
import pytest
import torch
from flows import small
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import liefm
from liefm import Power, se2, sphere

DEVICE = torch.device("meta")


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
    plain, named = tree_map_only(OnDevice, lambda x: x.values_on_cpu, (arguments, options))
    result = op(*plain, **named | ({"device": torch.device("cpu")} if "device" in named else {}))
    if op._schema.is_mutable:
        return None if result is None else arguments[0]
    return tree_map_only(torch.Tensor, OnDevice, result) if lands_here else result


class Device(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        return run(op, arguments, options or {})


@pytest.mark.parametrize(
    ("space", "method", "shape"),
    [(sphere, None, "tight"), (Power(se2, 2), None, "offset"), (se2, "coordinates", "broad")],
    ids=str,
)
def test_a_device_with_no_float64_gives_the_cpus_results(space, method, shape, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    monkeypatch.setattr(torch.__future__, "_overwrite_module_params_on_conversion", True)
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
