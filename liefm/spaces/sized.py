"""What the spaces of any dimension share: their sizes, and how an op is checked and run."""

import inspect
import math
from collections.abc import Callable
from functools import reduce, update_wrapper, wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from liefm.checks import check_tensor, require_memory
from liefm.formulas.domain import ROUGHLY
from liefm.fusion import fuse
from liefm.geometry.base import HomogeneousSpace, default_tolerance
from liefm.geometry.guard import guarded, is_watched
from liefm.spaces.scalars import required
from liefm.spaces.watching import needs_derivative, values_only

F = TypeVar("F", bound=Callable[..., Any])

# For each op, the fused function that gives values alone, and the one with derivatives.
_Kernels = dict[str, tuple[Callable[..., Tensor], Callable[..., Tensor]]]
_kernels_by_name: dict[str, _Kernels] = {}

_MOST_ROUNDS, _TRACED_ROUNDS = 2000, 40
_DIFFERENTIATED_ROUNDS = (20, 300)


def operation(signature: str) -> Callable[[F], F]:
    """Makes a method an op. `signature` names kinds of operand, as in "point velocity -> point".

    The method sees good operands alone, with any batch shapes. It runs as one kernel if the space
    `_fuses` those kinds, and otherwise as it stands.
    """
    takes, gives = (side.split() for side in signature.split("->"))

    def decorate(method: F) -> F:
        name, batched = method.__name__, guarded(" ".join(takes), wide=False)(method)

        @wraps(method)
        def call(space: "Sized", *given: Any, **named: Any) -> Tensor:
            kernels = space._kernels.get(name)
            if kernels is None:
                return batched(space, *given, **named)
            return kernels[needs_derivative(*given, *named.values())](*given, **named)

        call.__dict__["declared"] = method, takes, gives
        return cast(F, call)

    return decorate


def _fused(
    space: "Sized", method: Callable[..., Tensor], takes: list[str], derivatives: bool
) -> Any:
    def whole(*operands: Tensor) -> Tensor:
        tests = [space._admits(kind, x) for kind, x in zip(takes, operands, strict=True)]
        result, masks = method(space, *operands), [x for x in tests if isinstance(x, Tensor)]
        return required(reduce(torch.logical_and, masks, result.sum().isfinite()), result)

    def value(*operands: Tensor) -> Tensor:
        with values_only():
            return whole(*operands)

    body: Any = update_wrapper(whole if derivatives else value, method, ("__doc__",))
    body.__name__ = f"{space.name}.{method.__name__}"
    body.__signature__ = inspect.signature(method.__get__(space))
    return fuse(*map(space._shape_of, takes))(body)


class Sized(HomogeneousSpace):
    """One of a family of spaces, which `sizes` tells apart.

    A subclass sets `shape` and `dim`, and then calls this constructor.

    Attributes:
        sizes: The constructor's arguments. Spaces of one family with equal sizes are equal.
    """

    sizes: tuple[int, ...]

    def __init__(self, *sizes: int) -> None:
        self.sizes, self.name = sizes, f"{type(self).__name__}({', '.join(map(str, sizes))})"
        # An op holds a few points at once, in float64.
        size = 4 * 8 * math.prod(self.shape)
        require_memory(self.name, size, torch.device("cpu"), "Choose a smaller n.")
        self._kernels = _kernels_by_name.get(self.name) or self._fuse_ops()

    def _fuse_ops(self) -> _Kernels:
        """Nothing is recorded or compiled until an op is called."""
        kernels: _Kernels = {}
        for name, member in inspect.getmembers(type(self), lambda x: hasattr(x, "declared")):
            method, takes, gives = member.declared
            if self._fuses({*takes, *gives}):
                kernels[name] = (
                    _fused(self, method, takes, False),
                    _fused(self, method, takes, True),
                )
                _kernels_by_name[self.name] = kernels
        return kernels

    def _fuses(self, kinds: set[str]) -> bool:
        """Whether an op on these kinds of operand is small enough to be one kernel."""
        return False

    def _defect(self, x: Tensor) -> Tensor:
        """How far x is from the space, in relative terms."""
        raise NotImplementedError

    def _admits(self, kind: str, x: Tensor) -> Tensor | bool:
        raise NotImplementedError

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        """(..., *shape) -> a boolean mask (...). `atol` defaults to half of the dtype's digits."""
        check_tensor(f"{self.name}.contains", "x", x, self.shape)
        atol = default_tolerance(x) if atol is None else atol
        return self._defect(x.detach().double()) <= atol

    def _is_near(self, x: Tensor) -> Tensor:
        return self._defect(x) < ROUGHLY

    @property
    def volume(self) -> float | None:  # type: ignore[override]
        """The total measure of a compact space. In hundreds of dimensions it is 0 as a float."""
        return math.exp(self.log_volume) if self.compact else None

    @property
    def log_volume(self) -> float:
        """The logarithm of the total measure, which is infinite unless the space is compact."""
        return math.inf

    def _mean_from(self, start: Tensor, x: Tensor, weights: Tensor) -> Tensor:
        """By gradient steps, as Newton's method would need a Hessian of dim^2 numbers a point."""
        batch, count = start.shape[: -len(self.shape)], weights.shape[-1]
        x = x.expand(*batch, count, *self.shape).reshape(-1, count, *self.shape)
        weights = weights.expand(*batch, count).reshape(-1, count)
        first = start.reshape(-1, *self.shape)
        return settled(self._improved, first, x, weights).reshape(start.shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sized) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.sizes


def settled(improve: Callable[..., tuple[Tensor, Tensor]], state: Tensor, *given: Tensor) -> Tensor:
    """Repeats `state, step = improve(state, *given)` on each row until its steps are lost in
    rounding. A row that does not settle is NaN.

    Convergence is linear, and a derivative needs as many rounds as the value did.
    """
    state, rounds, eps = state.detach(), 0, torch.finfo(state.dtype).eps
    if is_watched() or state.is_meta:  # a trace cannot stop when it has converged
        rounds = _TRACED_ROUNDS
    else:
        state, rows = state.clone(), torch.arange(len(state), device=state.device)
        before = state.new_full((len(state),), math.inf)
        while len(rows) and rounds < _MOST_ROUNDS:
            state[rows], step = improve(state[rows], *(x.detach()[rows] for x in given))
            moving = (step > eps**0.8) & ((step < before) | (step > eps**0.4))
            rows, before, rounds = rows[moving], step[moving], rounds + 1
        state[rows] = math.nan
        least, most = _DIFFERENTIATED_ROUNDS
        rounds = min(max(rounds, least), most) if needs_derivative(*given) else 0
    for _ in range(rounds):
        state = improve(state, *given)[0]
    return state


def log_sphere_volume(n: int) -> float:
    """Of the unit vectors in R^(n + 1)."""
    return math.log(2) + (n + 1) / 2 * math.log(math.pi) - math.lgamma((n + 1) / 2)
