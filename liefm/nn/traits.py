"""What a flow asks of a network, beyond being called as `model(x, t)`."""

import math
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn


@dataclass(frozen=True)
class Traits:
    """How a network wants to be fed and trained. It says so in its attribute `traits`.

    The defaults suit any network, an equivariant one too.

    Attributes:
        features: How many numbers of the state it reads, if that is fixed.
        context: The size of a context that the flow should centre and scale for it.
        width: The size of its widest layer, from which a tile's number of rows follows.
        learning_rate: The default of `fit`.
        batch_size: The default of `fit`.
        memorises: Whether it soon learns single points, so that `fit` smooths the data sooner,
            and `sample` takes more steps for finer data.
        resolution: If not 0, training times and solver steps crowd toward t = 1, and `adapt` calls
            the network's `tune(shift, scale, resolution)`. Its features are then about
            `shift + scale * u`, with detail in u down to `resolution`.
        separate: Whether the data's frame may scale each coordinate, and each copy, on its own.
        reshape: Whether the frame may also remove correlations and magnify rotations.
        shared_time: Whether `t` may have shape (1,) when all rows have one time.
    """

    features: int | None = None
    context: int | None = None
    width: int | None = None
    learning_rate: float = 1e-3
    batch_size: int = 1024
    memorises: bool = False
    resolution: float = 0.0
    separate: bool = False
    reshape: bool = False
    shared_time: bool = False


_UNKNOWN = Traits()


def declared(model: nn.Module) -> Traits:
    """The network's own traits. `torch.compile` passes them on."""
    traits = getattr(model, "traits", None)
    return traits if isinstance(traits, Traits) else _UNKNOWN


def state_reader(model: nn.Module, features: int) -> Any:
    """The network itself if it has traits, or else the one part of it that reads the whole state."""
    if declared(model) is not _UNKNOWN:
        return model
    # A compiled part and the module inside it have the same weights, and count once.
    parts = {
        id(next(part.parameters(), part)): part
        for part in model.modules()
        if declared(part).features == features
    }
    return next(iter(parts.values())) if len(parts) == 1 else model


def traits_of(model: nn.Module, features: int) -> Traits:
    """A wrapper with no weights of its own has the traits of the network inside it. One that adds
    weights keeps that network's resolution alone, as it may rely on a frame that is not reshaped."""
    reader = state_reader(model, features)
    traits = declared(reader)
    if reader is model:
        return traits
    if len(list(model.parameters())) > len(list(reader.parameters())):
        return Traits(resolution=traits.resolution)
    return replace(traits, width=None, shared_time=False)


def check_context_size(size: int, context: object) -> None:
    """Raises unless the context is a tensor with `size` numbers a row, or None for a size of 0."""
    if context is not None and not isinstance(context, Tensor):
        raise TypeError(
            f"this network takes one tensor as its context, got a {type(context).__name__}. "
            "Pass Flow(..., encoder=) to turn that into one"
        )
    if (given := 0 if context is None else math.prod(context.shape[1:])) != size:
        raise ValueError(
            f"this network takes a context of {size} numbers a point, got {given}. "
            "Its size is set by `context=`, of the Flow or of the network that you gave it"
        )
