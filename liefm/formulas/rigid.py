"""Rigid motions [[R, t], [0, 1]] over a rotation group. Coordinates put the translation first."""

from abc import abstractmethod
from typing import Any, ClassVar

from liefm.formulas.domain import ROUGHLY
from liefm.formulas.group import Group, Rotations, half_angle_sinc_squared
from liefm.formulas.linalg import Matrix, Vector, add, dot, matvec, scale, subtract
from liefm.formulas.scalar import Real, both, finite, require, where


def _split(g: Matrix) -> tuple[Matrix, Vector]:
    return [row[:-1] for row in g[:-1]], [row[-1] for row in g[:-1]]


def _join(block: Matrix, column: Vector, corner: float = 1.0) -> Matrix:
    rows = [[*row, x] for row, x in zip(block, column, strict=True)]
    return [*rows, [*[0.0] * len(rows), corner]]


class Rigid(Group):
    rotations: ClassVar[Rotations]

    @abstractmethod
    def jacobian(self, w: Vector, u: Vector) -> Vector:
        """`V(w) u`, the translation of `exp(u, w)`."""

    @abstractmethod
    def inverse_jacobian(self, w: Vector, t: Vector) -> Vector:
        """`V(w)^-1 t`, for |w| up to pi."""

    def _parts(self, v: Vector) -> tuple[Vector, Vector]:
        (n,) = self.shapes["point"]
        return v[:n], v[n:]

    def hat(self, v: Vector) -> Matrix:
        u, w = self._parts(v)
        return _join(self.rotations.hat(w), u, corner=0.0)

    def vee(self, X: Matrix) -> Vector:
        block, u = _split(X)
        return [*u, *self.rotations.vee(block)]

    def exp(self, v: Vector) -> Matrix:
        u, w = self._parts(v)
        return _join(self.rotations.exp(w), self.jacobian(w, u))

    def exp_volume(self, v: Vector) -> Real:
        w = self._parts(v)[1]
        return self.rotations.exp_volume(w) * half_angle_sinc_squared(w)

    def log(self, g: Matrix) -> Vector:
        r, t = _split(g)
        w = self.rotations.log(r)
        return [*self.inverse_jacobian(w, t), *w]

    def inverse(self, g: Matrix) -> Matrix:
        r, t = _split(g)
        back = self.rotations.inverse(r)
        return _join(back, scale(-1.0, matvec(back, t)))

    def compose(self, g: Matrix, h: Matrix) -> Matrix:
        r, t = _split(h)
        return _join(self.rotations.compose(_split(g)[0], r), self.act(g, t))

    def between(self, g0: Matrix, g1: Matrix) -> Matrix:
        # Subtracting first keeps the digits of nearby poses far from the origin.
        (r0, t0), (r1, t1) = _split(g0), _split(g1)
        step = matvec(self.rotations.inverse(r0), subtract(t1, t0))
        return _join(self.rotations.between(r0, r1), step)

    def act(self, g: Matrix, x: Vector) -> Vector:
        r, t = _split(g)
        return add(matvec(r, x), t)

    def normalize(self, m: Matrix) -> Matrix:
        r, t = _split(m)
        return _join(self.rotations.normalize(r), t)

    def near(self, g: Matrix) -> Real:
        r, t = _split(g)
        bottom, corner = g[-1][:-1], g[-1][-1] - 1.0
        # A transposed pose has its translation, however short, in the last row, and none above.
        limit = where(dot(t, t) > 0.0, ROUGHLY**2, 1e-8)
        return both(self.rotations.near(r), dot(bottom, bottom) < limit, abs(corner) < ROUGHLY)

    def check_result(self, kind: str, value: Any) -> None:
        if kind == "element":
            require(finite(*_split(value)[1]))
        elif kind in ("tangent", "point"):
            require(finite(*self._parts(value)[0]))

    def oriented(self, g: Matrix) -> Real:
        return self.rotations.oriented(_split(g)[0])

    def defects(self, g: Matrix) -> Vector:
        return [*self.rotations.defects(_split(g)[0]), *g[-1][:-1], g[-1][-1] - 1.0]
