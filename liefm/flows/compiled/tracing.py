"""Turns a path's geometry and a solver's step into straight-line code, with gaps for the network."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from liefm.codegen.derivatives import push_forward
from liefm.codegen.program import flatten, split
from liefm.codegen.trace import Lowering, Trace
from liefm.flows.density.quadrature import step_with_integral
from liefm.flows.field import VectorField
from liefm.flows.paths.base import Path
from liefm.formulas.scalar import DOUBLE, SINGLE, Scalar
from liefm.fusion.expansion import results_of
from liefm.fusion.recording import Recording, record
from liefm.kernels import extension
from liefm.nn.grid.network import GridMLP
from liefm.nn.inference import can_fuse
from liefm.solvers import Scheme

Array = np.ndarray[Any, np.dtype[np.object_]]
T = TypeVar("T")

# The operands of a program's inputs. The outputs of the network's call j are operand OUTPUTS + j.
CARRIED, LENGTH, CONSTANTS, OUTPUTS = range(4)


_MOST_DIRECTIONS = 16  # beyond, a step's code takes long to compile, and is not where time goes


def suits(field: VectorField) -> bool:
    """Whether the field is a grid network's velocity, and depends on the state and time alone."""
    return (
        type(field.model) is GridMLP
        and can_fuse(field.model, field.placement)
        and field._is_plain
        and not field.model.inputs[2]
        and field.model.config["outputs"] == field.path.outputs
        and field.path.directions <= _MOST_DIRECTIONS
        and extension.unwatched(field.placement)
    )


class Call(NamedTuple):
    """The network is called at one of the scheme's stages, and differentiated along `tangents`."""

    stage: int
    tangents: int


@dataclass(frozen=True)
class Program:
    """Piece j computes `results[j]`: the features for call j and then their tangents or, after the
    last call, the numbers to carry on. `buffers` names those of the path that are its constants."""

    pieces: list[list[Scalar]]
    results: list[list[Scalar]]
    calls: list[Call]
    buffers: list[str]

    def constants(self, path: Path) -> list[Tensor]:
        return [path.get_buffer(name).flatten() for name in self.buffers]


class Tracer:
    """A path's methods, on one element whose entries are traced numbers."""

    def __init__(self, path: Path, dtype: torch.dtype = torch.float32) -> None:
        self.path, self.dtype = path, dtype
        self.trace = Trace(DOUBLE if dtype == torch.float64 else SINGLE)
        self.calls: list[Call] = []
        self._features: list[list[Scalar]] = []
        self._recordings: dict[str, Recording] = {}
        self._buffers: dict[str, Array] = {}

    def inputs(self, operand: int, count: int, start: int = 0) -> Array:
        return np.array([self.trace.node("input", operand, start + k) for k in range(count)])

    def _buffer(self, tensor: Tensor) -> Array:
        name = next((name for name, x in self.path.named_buffers() if x is tensor), None)
        if name is None:
            raise NotImplementedError("the path reads a tensor that is not one of its buffers")
        if name not in self._buffers:
            start = sum(map(len, self._buffers.values()))
            self._buffers[name] = self.inputs(CONSTANTS, tensor.numel(), start)
        return self._buffers[name]

    def apply(self, function: Callable[..., Tensor], *arguments: Any) -> Array:
        """The entries of `function(*arguments)`, for a function of the path's own tensors."""
        if (name := function.__name__) not in self._recordings:
            shapes = [np.shape(x) for x in arguments]
            self._recordings[name] = record(function, shapes, self.dtype, ())
        recording = self._recordings[name]
        operands = [*arguments, *map(self._buffer, recording.closure.live(function))]
        entries = [[self.trace.value(x) for x in np.ravel(a)] for a in operands]
        return np.array(results_of(recording, *entries))

    def _network(self, stage: int, features: Array, tangents: Sequence[Any] = ()) -> Array:
        """(1 + tangents, outputs): the network's outputs, and their derivative along each tangent."""
        count, operand = 1 + len(tangents), OUTPUTS + len(self.calls)
        self.calls.append(Call(stage, len(tangents)))
        self._features.append([self.trace.value(x) for x in flatten([list(features), tangents])])
        return self.inputs(operand, count * self.path.outputs).reshape(count, -1)

    def field(self, x: Any, stage: int) -> Any:
        (output,) = self._network(stage, self.apply(self.path.observe, x))
        return self.apply(self.path.generator, x, output)

    def _derivatives(self, variables: Array, values: Array) -> list[list[Any]]:
        seeds: list[Any] = [{i: self.trace.one} for i in range(len(variables))]
        found = push_forward(self.trace, list(variables), list(values), seeds)
        return [[row.get(i, 0.0) for row in found] for i in range(len(variables))]

    def probe(self, x: Array, stage: int) -> tuple[Array, Any]:
        """The field and its divergence: a trace along motions that keep the measure."""
        path, trace = self.path, self.trace
        like = next(path.buffers()).new_zeros((), dtype=self.dtype)
        basis: Array = np.eye(path.directions).astype(object)
        if path.basis(like.expand(1, path.size)) is not None:
            basis = self.apply(path.basis, x).reshape(-1, path.directions)  # type: ignore[arg-type]
        nudge = np.array([trace.node("variable", len(trace)) for _ in basis])  # 0 in the end
        moved = self.apply(path.move, x, nudge @ basis, 1.0)
        tangents = self._derivatives(nudge, self.apply(path.observe, moved))
        outputs = self._network(stage, self.apply(path.observe, x), tangents)
        v = self.apply(path.generator, x, outputs[0])
        nearby = self.apply(path.generator, moved, outputs[0] + nudge @ outputs[1:])
        of_frame: Any = path.frame_divergence(like.expand(1, path.directions))
        if isinstance(of_frame, Tensor):
            (of_frame,) = self.apply(path.frame_divergence, v)  # type: ignore[arg-type]
        return v, of_frame + (basis * np.array(self._derivatives(nudge, nearby))).sum()

    def program(self, carried: Sequence[Any]) -> Program:
        wanted = [*self._features, [self.trace.value(x) for x in carried]]
        lowered = Lowering(self.trace.precision, ())
        results = split(lowered.replay(self.trace, flatten(wanted)), [(len(x),) for x in wanted])
        pieces: list[list[Scalar]] = []
        for result in results:
            done = set(flatten(pieces))
            pieces.append([node for node in lowered.needed_for(result) if node not in done])
        return Program(pieces, results, self.calls, list(self._buffers))


def step_program(path: Path, scheme: Scheme, with_divergence: bool) -> Program:
    """It carries the state; then any field and divergence there; and last the divergence's integral."""
    tracer, stages = Tracer(path), range(len(scheme.nodes))
    x, (dt,) = tracer.inputs(CARRIED, path.size), tracer.inputs(LENGTH, 1)
    move: Any = partial(tracer.apply, path.mover(scheme))
    if not with_divergence:
        return tracer.program(list(scheme.step(tracer.field, move, x, stages, dt)))  # type: ignore[arg-type]
    *kept, integral = tracer.inputs(CARRIED, path.directions + 2 if scheme.halfway else 1, len(x))
    first = (np.array(kept[:-1]), kept[-1]) if kept else None
    x, last, gain = step_with_integral(
        scheme, tracer.field, tracer.probe, move, x, first, stages, dt
    )
    return tracer.program([*x, *([*last[0], last[1]] if last else []), integral + gain])


def once_for_each_path(make: Callable[..., T]) -> Callable[..., T | None]:
    """Remembers `make(path, *settings)` while the path lives, or None if it cannot be traced."""
    known: weakref.WeakKeyDictionary[Path, dict[Any, T | None]] = weakref.WeakKeyDictionary()

    @wraps(make)
    def remembered(path: Path, *settings: Any) -> T | None:
        made = known.setdefault(path, {})
        if settings not in made:
            try:
                made[settings] = make(path, *settings)
            except NotImplementedError:  # a user's own space may use any operation
                made[settings] = None
        return made[settings]

    return remembered
