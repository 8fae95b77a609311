"""Turns what format version 1 saved into today's tensors and description, with the same samples."""

import copy
import math
from typing import Any

import torch
from torch import Tensor

from liefm.flows.field import VectorField
from liefm.flows.paths.frame import Frame
from liefm.flows.paths.space_frames import CurvedFrame
from liefm.geometry import Group
from liefm.nn.default import fourier_network
from liefm.nn.grid.network import GridMLP

_FLAGS = "_extra_state"  # where version 1 kept what was not a buffer


def _is_flat(space: dict[str, Any]) -> bool:
    if "power" in space:
        return _is_flat(space["power"])
    return all(map(_is_flat, space["product"])) if "product" in space else "euclidean" in space


def upgrade_description(description: dict[str, Any]) -> None:
    if _is_flat(description["space"]):  # these options were accepted there, and had no effect
        description["options"] |= {"method": None, "noise": None}
    if description["model"].get("name") == "FourierMLP":
        config = description["model"]["config"]
        config["waves"] = max(256 - config["features"], config["features"])
    # The digest was of points rounded to float32, and the default smoothing was of round kernels.
    for setting in ("data", "smoothing") if description["run"] else ():
        del description["run"]["settings"][setting]


def _upgrade_waves(old: dict[str, Tensor], network: str) -> tuple[Tensor, Tensor]:
    """Splits off the waves that pass one feature each. Returns the context's shift and scale."""
    waves = old[network + "waves"]
    old[network + "slopes"] = waves.diagonal()
    old[network + "waves"] = waves[:, len(waves) :]
    return old.pop(network + "context_shift"), old.pop(network + "context_scale")


def _fold_context(old: dict[str, Tensor], network: str, shift: Tensor, scale: Tensor) -> None:
    """A network inside a user's own gets its context as it is, so its first layer scales it."""
    weight, bias = (f"{network}layers.0.{name}" for name in ("weight", "bias"))
    if len(shift):
        rest, context = old[weight][:, : -len(shift)], old[weight][:, -len(shift) :] / scale
        old[weight], old[bias] = torch.cat([rest, context], 1), old[bias] - context @ shift


def _cleared(frame: Frame, name: str) -> dict[str, Tensor]:
    """The buffers of a frame like this one that changes nothing and was not set by the user."""
    blank = copy.deepcopy(frame)
    blank.clear()
    blank.fixed.zero_()
    blank.spread.zero_()  # unknown, so that no data counts as too narrow for it
    return blank.state_dict(prefix=f"{name}.")


def adopt_saved_default(field: VectorField, tensors: dict[str, Tensor], prefix: str = "") -> None:
    """Gives a flow the Fourier network if these tensors are of one, and its own is the default grid.

    The layers keep their parameters, which an optimiser may hold already.
    """
    grid = field.model
    if field._has_default_network and type(grid) is GridMLP and f"{prefix}model.waves" in tensors:
        model = fourier_network(grid.features, grid.config["outputs"], 0).to(grid.table)
        for own, new in zip(grid.layers.parameters(), model.layers.parameters(), strict=True):
            own.data, own.grad = new.data, None
        for own_layer, new_layer in zip(grid.layers, model.layers, strict=True):
            new_layer.weight, new_layer.bias = own_layer.weight, own_layer.bias
        field.model = model.train(grid.training)


def upgrade_tensors(field: VectorField, tensors: dict[str, Tensor], prefix: str = "") -> None:
    """Rewrites the entries under `prefix` in place, if they are of version 1."""
    adopt_saved_default(field, tensors, prefix)
    if prefix + _FLAGS not in tensors:
        return
    keys = [key for key in tensors if key.startswith(prefix)]
    old = {key.removeprefix(prefix): tensors.pop(key) for key in keys}
    adapted, rectified, distilled, resolution = old.pop(_FLAGS)
    old |= {"was_adapted": adapted, "was_rectified": rectified, "schedule.distilled": distilled}
    old["learned_null"] = torch.zeros_like(adapted)
    old["schedule.resolution"] = resolution.where(resolution < math.inf, 0.0)

    values: dict[str, Tensor] = {}
    for network in [
        key.removesuffix("context_shift") for key in old if key.endswith("context_shift")
    ]:
        if network + "waves" in old:
            shift, scale = _upgrade_waves(old, network)
            if network == "model." and field.context_frame is not None:
                values |= {"context_frame.shift": shift, "context_frame.scale": scale}
            else:
                _fold_context(old, network, shift, scale)

    for name, module in field.named_modules():
        if not isinstance(module, Frame):
            continue
        values = _cleared(module, name) | values
        path = name.removesuffix("frame").replace("inner.", "")  # a power had its factor's path
        if isinstance(module, CurvedFrame):
            # On a group the noise went to the data, and elsewhere the data to the noise.
            centre = "noise.centre" if isinstance(module.space, Group) else "anchor"
            renamed = {"centre": centre, "unit": "noise.width", _FLAGS: "noise.normal"}
        else:
            renamed = {} if module is field.context_frame else {"shift": "shift", "scale": "scale"}
        values |= {f"{name}.{new}": old.pop(path + key) for key, new in renamed.items()}
    for key, x in values.items():  # all the copies of a power had one frame
        buffer = field.get_buffer(key)
        old[key] = x.to(buffer.dtype).expand(buffer.shape)
    tensors.update({prefix + key: x for key, x in old.items()})
