"""Flows as safetensors files: tensors, and JSON that says how to rebuild the objects around them."""

import hashlib
import json
import os
from collections.abc import Sequence
from numbers import Real
from typing import Any, cast

import safetensors.torch
import torch
from torch import Tensor, nn

from liefm.files import FilePath, replacing
from liefm.flows import migration
from liefm.flows.field import VectorField
from liefm.flows.laws import IGSO3
from liefm.geometry import BUILT_IN, Euclidean, Power, Product, Space, Torus, se3, sim3, so3
from liefm.geometry.symmetry import Modulo
from liefm.nn.grid.network import GridMLP
from liefm.nn.networks import MLP, FourierMLP
from liefm.spaces import FAMILIES
from liefm.spaces.sized import Sized

FORMAT_VERSION = 2
NETWORKS = {"MLP": MLP, "FourierMLP": FourierMLP, "GridMLP": GridMLP}
_QUATERNIONS = [group.quaternions(order) for group in (so3, se3) for order in ("xyzw", "wxyz")]
SPACES = BUILT_IN | {space.name: space for space in (sim3, *_QUATERNIONS)}
_FLOW = "flow."
_COMPILED = "_orig_mod"  # where `torch.compile` keeps a module; files do not name it


def _plain(name: str) -> str:
    return name.replace(f"{_COMPILED}.", "")


def digest(items: Sequence[object]) -> str:
    """The SHA-256 of the tensors and the texts among `items`."""
    total = hashlib.sha256()
    for x in items:
        if isinstance(x, str):
            total.update(x.encode())
        elif isinstance(x, Tensor) and x.numel():
            total.update(x.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return total.hexdigest()


def _checksum(description: str, tensors: dict[str, Tensor]) -> str:
    entries = ((f"{name} {x.dtype} {tuple(x.shape)}", x) for name, x in sorted(tensors.items()))
    return digest([description, *(item for entry in entries for item in entry)])


def _require_sound(flow: VectorField, tensors: dict[str, Tensor]) -> None:
    """A user's own network or encoder may hold infinities, and anything in its buffers."""
    foreign = ("encoder.", "model.") if "own" in _describe_model(flow.model) else ("encoder.",)
    weights = {name for name, _ in flow.named_parameters(remove_duplicate=False)}
    for name, x in tensors.items():
        if name.startswith(foreign):
            sound = name not in weights or not x.isnan().any()
        else:
            positive = name.endswith(("frame.scale", "noise.width", "model.resolution"))
            sound = bool((x.isfinite() & ((x > 0) | (not positive))).all())
        if not sound:
            raise ValueError(f"its tensor {name} holds NaN or another impossible value")


def describe_space(space: Space) -> dict[str, Any]:
    if isinstance(space, Torus):
        return {"torus": space.count}
    if isinstance(space, Power):
        return {"power": describe_space(space.factor), "count": space.count}
    if isinstance(space, Product):
        return {"product": [describe_space(factor) for factor in space.factors]}
    if isinstance(space, Euclidean):
        return {"euclidean": space.dim}
    if FAMILIES.get(type(space).__name__) is type(space):
        return {"family": type(space).__name__, "sizes": list(cast(Sized, space).sizes)}
    if isinstance(space, Modulo):
        return {"modulo": space.symmetry}
    return {"name" if SPACES.get(space.name) is space else "own": space.name}


def describe_option(option: object) -> Any:
    """A flow's `noise` or `warp`, as JSON. A user's own object is only named."""
    if isinstance(option, tuple | list):
        return [describe_option(entry) for entry in option]
    if option is None or isinstance(option, str):
        return option
    if isinstance(option, Real):
        return float(option)
    return {"igso3": option.sigma} if type(option) is IGSO3 else {"own": type(option).__name__}


def _describe_model(model: nn.Module) -> dict[str, Any]:
    model = getattr(model, _COMPILED, model)
    own = isinstance(model, MLP) and NETWORKS.get(type(model).__name__) is type(model)
    if own and isinstance(model, MLP) and all(type(layer) is nn.Linear for layer in model.layers):
        return {"name": type(model).__name__, "config": model.config}
    return {"own": type(model).__name__}


def save(
    flow: VectorField, path: FilePath, run: tuple[dict[str, Tensor], dict[str, Any]] | None = None
) -> None:
    """`run` adds the tensors and the notes of unfinished training."""
    weights = flow.state_dict()
    try:
        _require_sound(flow, weights)
    except ValueError as error:
        raise ValueError(f"save: the flow is broken, and was not saved: {error}") from None
    state = {_FLOW + _plain(name): x for name, x in weights.items()}
    state |= {f"run.{name}": x for name, x in run[0].items()} if run else {}
    description = {
        "space": describe_space(flow.space),
        "model": _describe_model(flow.model),
        "encoder": None if flow.encoder is None else type(flow.encoder).__name__,
        "options": flow.options,
        "dtype": str(torch.promote_types(flow.placement.dtype, torch.float32)),
        "freedom": {"separate": flow.freedom.separate, "reshape": flow.freedom.reshape},
        "context": 0 if flow.context_frame is None else flow.context_frame.size,
        "notes": flow.notes,
        "run": run[1] if run else None,
    }
    metadata = {"format": "liefm", "version": str(FORMAT_VERSION), "flow": json.dumps(description)}
    # Copies, as safetensors refuses tied weights.
    copies = {name: x.detach().to("cpu", copy=True).contiguous() for name, x in state.items()}
    metadata["sha256"] = _checksum(metadata["flow"], copies)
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
            if (version := int(metadata["version"])) not in (1, FORMAT_VERSION):
                raise ValueError(
                    f"its format version is {version}, and this liefm reads up to "
                    f"{FORMAT_VERSION}: upgrade liefm"
                )
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        if (version > 1 or "sha256" in metadata) and metadata.get("sha256") != _checksum(
            metadata["flow"], tensors
        ):
            raise ValueError("it is damaged, as its checksum does not match")
        description = json.loads(metadata["flow"])
        if version == 1:
            migration.upgrade_description(description)
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{name} is truncated, or not a safetensors file, or damaged ({error})"
        ) from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"{name} is not a liefm model that can be loaded: {error}") from None
    flow, run = (
        {key.removeprefix(prefix): x for key, x in tensors.items() if key.startswith(prefix)}
        for prefix in (_FLOW, "run.")
    )
    return flow, run, description


def restore(flow: VectorField, tensors: dict[str, Tensor]) -> None:
    """Loads all of the tensors or, if they do not fit, none."""
    tensors = {_plain(name): x for name, x in tensors.items()}
    migration.upgrade_tensors(flow, tensors)
    expected = {name: tuple(x.shape) for name, x in flow.state_dict().items()}
    names = {_plain(name): name for name in expected}
    tensors = {names.get(name, name): x for name, x in tensors.items()}
    found = {name: tuple(x.shape) for name, x in tensors.items()}
    for name in sorted(expected.keys() | found.keys()):
        if expected.get(name) != found.get(name):
            raise ValueError(
                f"tensor {name} has shape {found.get(name)}, and the flow's has {expected.get(name)}"
            )
    _require_sound(flow, tensors)
    flow.load_state_dict(tensors)
