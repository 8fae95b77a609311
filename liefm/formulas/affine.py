"""Maps `x -> A x + t`, with A in a linear group. Coordinates put the translation part first."""

from abc import abstractmethod
from typing import Any

from liefm.formulas.domain import ROUGHLY
from liefm.formulas.family import op
from liefm.formulas.group import Element, Group
from liefm.formulas.linalg import (
    Matrix,
    Vector,
    add,
    block_triangular,
    dot,
    matvec,
    scale,
    subtract,
    transpose,
)
from liefm.formulas.scalar import Real, both, finite, require, where


def _split(g: Matrix) -> tuple[Matrix, Vector]:
    return [row[:-1] for row in g[:-1]], [row[-1] for row in g[:-1]]


def _join(block: Matrix, column: Vector, corner: float = 1.0) -> Matrix:
    return block_triangular(block, transpose([column]), [[corner]])


class Affine(Group):
    """Elements are matrices [[A, t], [0, 1]], unless a subclass takes them apart in its own way."""

    linear: Group

    @abstractmethod
    def translation(self, w: Vector, u: Vector) -> Vector:
        """`V(w) u`, the translation of `exp(u, w)`."""

    @abstractmethod
    def inverse_translation(self, w: Vector, t: Vector) -> Vector:
        """`V(w)^-1 t`, for turns of up to pi."""

    @op("rotation point -> element")
    def from_parts(self, R: Element, t: Vector) -> Element:
        return _join(R, t)

    @op("element -> rotation point")
    def to_parts(self, g: Element) -> tuple[Element, Vector]:
        return _split(g)

    def last_row_errors(self, g: Element) -> Vector:
        return [*g[-1][:-1], g[-1][-1] - 1.0]

    def coordinates(self, v: Vector) -> tuple[Vector, Vector]:
        (n,) = self.shapes["point"]
        return v[:n], v[n:]

    def hat(self, v: Vector) -> Matrix:
        u, w = self.coordinates(v)
        return _join(self.linear.hat(w), u, corner=0.0)

    def vee(self, X: Matrix) -> Vector:
        block, u = _split(X)
        return [*u, *self.linear.vee(block)]

    def exp(self, v: Vector) -> Element:
        u, w = self.coordinates(v)
        return self.from_parts(self.linear.exp(w), self.translation(w, u))

    def log(self, g: Element) -> Vector:
        r, t = self.to_parts(g)
        w = self.linear.log(r)
        return [*self.inverse_translation(w, t), *w]

    def inverse(self, g: Element) -> Element:
        r, t = self.to_parts(g)
        back = self.linear.inverse(r)
        return self.from_parts(back, scale(-1.0, self.linear.act(back, t)))

    def compose(self, g: Element, h: Element) -> Element:
        r, t = self.to_parts(h)
        return self.from_parts(self.linear.compose(self.to_parts(g)[0], r), self.act(g, t))

    def between(self, g0: Element, g1: Element) -> Element:
        # Subtracting first keeps the digits of nearby poses far from the origin.
        (r0, t0), (r1, t1) = self.to_parts(g0), self.to_parts(g1)
        step = self.linear.act(self.linear.inverse(r0), subtract(t1, t0))
        return self.from_parts(self.linear.between(r0, r1), step)

    def act(self, g: Element, x: Vector) -> Vector:
        r, t = self.to_parts(g)
        return add(self.linear.act(r, x), t)

    def adjoint(self, g: Element) -> Matrix:
        r, t = self.to_parts(g)
        turns = self.linear.adjoint(r)
        shifts = [scale(-1.0, matvec(self.linear.hat(w), t)) for w in transpose(turns)]
        return block_triangular(self.linear.as_matrix(r), transpose(shifts), turns)

    def as_matrix(self, g: Element) -> Matrix:
        r, t = self.to_parts(g)
        return _join(self.linear.as_matrix(r), t)

    def normalize(self, m: Element) -> Element:
        r, t = self.to_parts(m)
        return self.from_parts(self.linear.normalize(r), t)

    def restored(self, g: Element) -> Element:
        r, t = self.to_parts(g)
        return self.from_parts(self.linear.restored(r), t)

    def near(self, g: Element) -> Real:
        r, t = self.to_parts(g)
        if not (errors := self.last_row_errors(g)):
            return self.linear.near(r)
        *bottom, corner = errors
        # A transposed pose has its translation, however short, in the last row, and none above.
        limit = where(dot(t, t) > 0.0, ROUGHLY**2, 1e-8)
        return both(self.linear.near(r), dot(bottom, bottom) < limit, abs(corner) < ROUGHLY)

    def check_operand(self, kind: str, value: Any) -> None:
        super().check_operand(kind, value)
        if kind == "rotation":
            self.linear.check_operand("element", value)

    def check_result(self, kind: str, value: Any) -> None:
        if kind == "element":
            require(finite(*self.to_parts(value)[1]))
        elif kind in ("tangent", "point"):
            require(finite(*self.coordinates(value)[0]))

    def oriented(self, g: Element) -> Real:
        return self.linear.oriented(self.to_parts(g)[0])

    def defects(self, g: Element) -> Vector:
        return [*self.linear.defects(self.to_parts(g)[0]), *self.last_row_errors(g)]
