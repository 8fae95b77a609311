"""`load`: rebuilds a flow from the description in its file."""

import math
import os
from typing import Any

import torch
from torch import Tensor, nn

from liefm.files import FilePath
from liefm.flows.flow import Flow
from liefm.flows.laws import IGSO3
from liefm.flows.paths.frame import Freedom
from liefm.flows.storage import NETWORKS, SPACES, describe_option, describe_space, read, restore
from liefm.geometry import Euclidean, Power, Product, Space, Torus, so3
from liefm.spaces import FAMILIES

_DTYPES = {str(dtype): dtype for dtype in (torch.float32, torch.float64)}
# A small network of your own may serve more copies than its file has numbers.
_MOST_COPIES = 2**20


class _MissingObject(Exception):
    pass


def _build_space(description: dict[str, Any], numbers: int) -> Space:
    match description:
        case {"power": factor, "count": count} if count <= max(numbers, _MOST_COPIES):
            return Power(_build_space(factor, numbers), count)
        case {"torus": n} if n <= max(numbers, _MOST_COPIES):
            return Torus(n)
        case {"product": factors} if len(factors) <= numbers:
            return Product(*(_build_space(factor, numbers // len(factors)) for factor in factors))
        case {"euclidean": n} if n <= numbers:
            return Euclidean(n)
        case {"family": family, "sizes": sizes} if math.prod(sizes) <= numbers:
            return FAMILIES[family](*sizes)
        case {"modulo": name}:
            return so3.modulo(name)
        case {"name": name}:
            return SPACES[name]
        case {"own": name}:
            raise _MissingObject(
                f"its space, {name!r}, is your own: pass it as load(path, space=...)"
            )
    raise ValueError("its space is unknown, or larger than the file")


def _build_option(name: str, description: Any, given: Any) -> Any:
    """The `noise` or the `warp`."""
    if given is not None:
        if describe_option(given) != description:
            raise ValueError(f"its {name} is {description}, not {describe_option(given)}")
        return given
    match description:
        case [*entries]:
            return tuple(_build_option(name, entry, None) for entry in entries)
        case {"igso3": sigma}:
            return IGSO3(sigma)
        case {"own": kind}:
            raise _MissingObject(
                f"its {name} has your own {kind}: pass what the Flow was given as load(path, {name}=...)"
            )
    return description


def _count(tensors: dict[str, Tensor]) -> int:
    return sum(map(Tensor.numel, tensors.values()))


def _least_numbers(
    features: int,
    width: int,
    depth: int,
    outputs: int,
    context: int,
    waves: int = 0,
    cells: int = 0,
) -> int:
    """At most as many numbers as such a network holds, found without building it."""
    layers = width * (features + waves + context + (depth - 2) * width + outputs)
    return layers + features * waves + cells


def _build_model(description: dict[str, Any], tensors: dict[str, Tensor]) -> nn.Module:
    if "own" in description:
        raise _MissingObject(
            f"its network, {description['own']!r}, is your own: pass one as load(path, model=...)"
        )
    network, config = NETWORKS[description["name"]], description["config"]
    if config["depth"] > len(tensors) or _least_numbers(**config) > _count(tensors):
        raise ValueError("its network is said to be larger than the file")
    with torch.random.fork_rng(devices=[]):
        return network(**config)


def load(
    path: FilePath,
    model: nn.Module | None = None,
    space: Space | None = None,
    device: torch.device | str = "cpu",
    *,
    encoder: nn.Module | None = None,
    noise: Any = None,
    warp: Any = None,
) -> Flow:
    """Reads a saved flow, and runs no code from it.

    A file holds no code, so pass whichever of `model`, `space`, `encoder`, `noise` and `warp` were
    objects of your own. The model and the encoder get the saved weights.

    Example:
        >>> liefm.Flow(so3).save("model.safetensors")
        >>> liefm.load("model.safetensors").space
        so3
    """
    tensors, _, description = read(path)
    try:
        space = space or _build_space(description["space"], _count(tensors))
        if describe_space(space) != description["space"]:
            raise ValueError(f"its space is {description['space']}, not {space.name}")
        model = _build_model(description["model"], tensors) if model is None else model
        if encoder is None and (kind := description.get("encoder")):
            raise _MissingObject(
                f"its encoder, {kind!r}, is your own: pass one as load(path, encoder=...)"
            )
        options = description["options"]
        for name, given in (("noise", noise), ("warp", warp)):
            options[name] = _build_option(name, options.get(name), given)
        flow = Flow(space, model=model, encoder=encoder, **options)
        if freedom := description.get("freedom"):  # the network may have been wrapped since
            freedom = Freedom(separate=freedom["separate"], reshape=freedom["reshape"])
            context = min(description["context"], _count(tensors))
            flow.build_frames(freedom, context)
        flow.notes = description.get("notes", {})
        if flow.placement.dtype != _DTYPES[description["dtype"]]:
            flow.to(_DTYPES[description["dtype"]])
        restore(flow, tensors)
    except _MissingObject as error:
        raise ValueError(f"cannot load {os.fspath(path)}: {error}") from None
    except (ValueError, TypeError, KeyError, OverflowError, RuntimeError) as error:
        raise ValueError(f"{os.fspath(path)} is damaged, or does not fit: {error}") from None
    return flow.to(device)
