"""Flows as safetensors files: tensors, and JSON that says how to rebuild the objects around them."""

import json
import math
import os
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from liefm.files import FilePath, replacing
from liefm.flows.flow import Flow
from liefm.flows.networks import MLP, FourierMLP
from liefm.geometry import BUILT_IN, Euclidean, Power, Product, Space

FORMAT_VERSION = 1
_NETWORKS = {"MLP": MLP, "FourierMLP": FourierMLP}
_DTYPES = {str(dtype): dtype for dtype in (torch.float32, torch.float64)}
_FLOW = "flow."


class _MissingObject(Exception):
    pass


def _describe_space(space: Space) -> dict[str, Any]:
    if isinstance(space, Power):
        return {"power": _describe_space(space.factor), "count": space.count}
    if isinstance(space, Product):
        return {"product": [_describe_space(factor) for factor in space.factors]}
    if isinstance(space, Euclidean):
        return {"euclidean": space.dim}
    return {"name" if BUILT_IN.get(space.name) is space else "own": space.name}


def _build_space(description: dict[str, Any], numbers: int) -> Space:
    match description:
        case {"power": factor, "count": count}:
            return Power(_build_space(factor, numbers), count)
        case {"product": factors} if len(factors) <= numbers:
            return Product(*(_build_space(factor, numbers // len(factors)) for factor in factors))
        case {"euclidean": n} if n <= numbers:
            return Euclidean(n)
        case {"name": name}:
            return BUILT_IN[name]
        case {"own": name}:
            raise _MissingObject(
                f"its space, {name!r}, is your own: pass it as load(path, space=...)"
            )
    raise ValueError("its space is unknown, or larger than the file")


def _describe_model(model: nn.Module) -> dict[str, Any]:
    own = isinstance(model, MLP) and _NETWORKS.get(type(model).__name__) is type(model)
    if own and isinstance(model, MLP) and all(type(layer) is nn.Linear for layer in model.layers):
        return {"name": type(model).__name__, "config": model.config}
    return {"own": type(model).__name__}


def _build_model(description: dict[str, Any], tensors: dict[str, Tensor]) -> nn.Module:
    if "own" in description:
        raise _MissingObject(
            f"its network, {description['own']!r}, is your own: pass one as load(path, model=...)"
        )
    network, config = _NETWORKS[description["name"]], description["config"]
    if config["depth"] > len(tensors) or network.numbers(**config) > sum(
        map(Tensor.numel, tensors.values())
    ):
        raise ValueError("its network is said to be larger than the file")
    with torch.random.fork_rng(devices=[]):
        return network(**config)


def save(
    flow: Flow, path: FilePath, run: tuple[dict[str, Tensor], dict[str, Any]] | None = None
) -> None:
    """`run` adds the tensors and the notes of unfinished training."""
    state = {_FLOW + name: x for name, x in flow.state_dict().items()}
    state |= {f"run.{name}": x for name, x in run[0].items()} if run else {}
    description = {
        "space": _describe_space(flow.space),
        "model": _describe_model(flow.model),
        "options": flow.options,
        "dtype": str(torch.promote_types(flow.like.dtype, torch.float32)),
        "run": run[1] if run else None,
    }
    metadata = {"format": "liefm", "version": str(FORMAT_VERSION), "flow": json.dumps(description)}
    # Copies, as safetensors refuses tied weights.
    copies = {name: x.detach().to("cpu", copy=True).contiguous() for name, x in state.items()}
    with replacing(path) as file:
        file.write(safetensors.torch.save(copies, metadata))


def read(path: FilePath) -> tuple[dict[str, Tensor], dict[str, Tensor], dict[str, Any]]:
    """A file's flow tensors, run tensors and description."""
    name = os.fspath(path)
    open(name, "rb").close()  # for the system's own message if it is missing or a folder
    try:
        with safetensors.safe_open(name, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != "liefm":
                raise ValueError("it is a safetensors file of another program")
            if (version := int(metadata["version"])) != FORMAT_VERSION:
                raise ValueError(
                    f"its format version is {version}, and this liefm reads {FORMAT_VERSION}: upgrade liefm"
                )
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        description = json.loads(metadata["flow"])
    except safetensors.SafetensorError as error:
        raise ValueError(f"{name} is truncated, or not a safetensors file ({error})") from None
    except (ValueError, KeyError, RecursionError) as error:
        raise ValueError(f"{name} is not a liefm model that can be loaded: {error}") from None
    flow, run = (
        {key.removeprefix(prefix): x for key, x in tensors.items() if key.startswith(prefix)}
        for prefix in (_FLOW, "run.")
    )
    return flow, run, description


def restore(flow: Flow, tensors: dict[str, Tensor]) -> None:
    """Loads all of the tensors or, if they do not fit, none."""
    expected = {name: tuple(x.shape) for name, x in flow.state_dict().items()}
    found = {name: tuple(x.shape) for name, x in tensors.items()}
    for name in sorted(expected.keys() | found.keys()):
        if expected.get(name) != found.get(name):
            raise ValueError(
                f"tensor {name} has shape {found.get(name)}, and the flow's has {expected.get(name)}"
            )
    flow.load_state_dict(tensors)


def load(
    path: FilePath,
    model: nn.Module | None = None,
    space: Space | None = None,
    device: torch.device | str = "cpu",
) -> Flow:
    """Reads a saved flow, and runs no code from it. Pass your own network or space if it has one."""
    tensors, _, description = read(path)
    try:
        numbers = sum(math.prod(x.shape) for x in tensors.values())
        space = space or _build_space(description["space"], numbers)
        if _describe_space(space) != description["space"]:
            raise ValueError(f"its space is {description['space']}, not {space.name}")
        model = _build_model(description["model"], tensors) if model is None else model
        flow = Flow(space, model=model, **description["options"])
        if flow.like.dtype != _DTYPES[description["dtype"]]:
            flow.to(_DTYPES[description["dtype"]])
        restore(flow, tensors)
    except _MissingObject as error:
        raise ValueError(f"cannot load {os.fspath(path)}: {error}") from None
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        raise ValueError(f"{os.fspath(path)} is damaged, or does not fit: {error}") from None
    return flow.to(device)
