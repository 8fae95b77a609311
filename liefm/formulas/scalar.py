"""The language that formulas are written in: arithmetic, comparisons and `where`.

Both sides of a `where` are always evaluated and differentiated. So guard the *argument* of anything
that can blow up, as in `sqrt(where(small, 1.0, q))`, or the unused side puts NaN in the gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias


@dataclass(frozen=True)
class Precision:
    """An IEEE binary format."""

    bits: int
    mantissa: int
    bias: int

    @property
    def eps(self) -> float:
        return 2.0**-self.mantissa

    @property
    def huge(self) -> float:
        return 2.0 ** (self.bias - 1)


SINGLE = Precision(32, 23, 127)
DOUBLE = Precision(64, 52, 1023)


class Tape(Protocol):
    """Whatever records the operations of a formula."""

    precision: Precision

    def apply(self, op: str | Primitive, *args: Any) -> Real: ...

    def require(self, condition: Real) -> None: ...


def _operator(op: str, swapped: bool = False) -> Callable[[Scalar, Real], Real]:
    def method(self: Scalar, other: Real) -> Real:
        return self.tape.apply(op, *((other, self) if swapped else (self, other)))

    return method


@dataclass(eq=False, repr=False, slots=True)
class Scalar:
    """One number, or one truth value, of one element."""

    tape: Tape
    op: str | Primitive
    args: tuple[Any, ...]

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)

    def __neg__(self) -> Real:
        return self.tape.apply("neg", self)

    def __abs__(self) -> Real:
        return self.tape.apply("abs", self)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on a value: use where()")


Real: TypeAlias = Scalar | float


def _tape(args: Sequence[Any]) -> Tape:
    for a in args:
        if isinstance(a, Scalar):
            return a.tape
    raise TypeError(f"an operation in a formula needs a traced value, got only numbers: {args}")


def apply(op: str | Primitive, *args: Any) -> Real:
    return _tape(args).apply(op, *args)


@dataclass(frozen=True, eq=False)
class Primitive:
    """A function with a derivative rule of its own, which replaces differentiating its body.

    `partials` takes the same arguments and gives one derivative for each leading argument.
    """

    body: Callable[..., Real]
    partials: Callable[..., Sequence[Real]]

    @property
    def name(self) -> str:
        return self.body.__name__

    def __call__(self, *args: Any) -> Real:
        return apply(self, *args)


def primitive(
    partials: Callable[..., Sequence[Real]],
) -> Callable[[Callable[..., Real]], Primitive]:
    return lambda body: Primitive(body, partials)


def precision(*values: Real) -> Precision:
    return _tape(values).precision


def require(*conditions: Real) -> None:
    """Where a condition fails, the element's whole result is NaN, and so are its derivatives."""
    for condition in conditions:
        _tape(conditions).require(condition)


def where(condition: Real, a: Real, b: Real) -> Real:
    return apply("where", condition, a, b)


def both(first: Real, *rest: Real) -> Real:
    for condition in rest:
        first = apply("and", first, condition)
    return first


def either(a: Real, b: Real) -> Real:
    return apply("or", a, b)


def sqrt(x: Real) -> Real:
    return apply("sqrt", x)


def detach(x: Real) -> Real:
    """The same value, with no derivative."""
    return apply("detach", x)


def converged(x: Real) -> Real:
    """The same value, as the start of a last Newton step. A first derivative of that step's result
    does not depend on how x moves, so it leaves that out. Higher derivatives keep it."""
    return apply("converged", x)


def minimum(a: Real, b: Real) -> Real:
    return where(a < b, a, b)


def maximum(a: Real, b: Real) -> Real:
    return where(a > b, a, b)


def clamp(x: Real, low: Real, high: Real) -> Real:
    return minimum(maximum(x, low), high)


def fma(a: Real, b: Real, c: Real) -> Real:
    """`a b + c`, rounded once where the hardware can. For the bodies of primitives."""
    return apply("fma", a, b, c)


def exponent(x: Real) -> Real:
    """`floor(log2(x))` of a positive number, with no derivative."""
    return apply("exponent", x)


def power_of_two(k: Real) -> Real:
    """`2^k` for a whole k in the normal range, with no derivative."""
    return apply("power_of_two", k)


@primitive(lambda *values: ())
def finite(*values: Real) -> Real:
    """True if no value is NaN or infinite."""
    poison: Real = 0.0
    for value in values:
        poison = fma(value, 0.0, poison)
    return poison <= 0.0


@primitive(lambda *values: ())
def all_zero(first: Real, *rest: Real) -> Real:
    """True if every value is exactly 0."""
    for value in rest:
        first = apply("merge", first, value)  # any number that is 0 just when both are
    return abs(first) <= 0.0
