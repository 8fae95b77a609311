"""The hyperbolic plane {x + iy : y > 0} as SL(2)/SO(2), with base point i."""

from typing import Any

from liefm.formulas.functions import distance_over_sinh, kinked_sqrt
from liefm.formulas.linalg import Matrix, Vector, balanced, dot, scale, subtract
from liefm.formulas.scalar import Real, finite, require, sqrt
from liefm.formulas.sl2 import SL2
from liefm.formulas.space import Space


def _offset(x: Vector, y: Vector) -> tuple[Vector, Real]:
    """`y - x` in units of x's height, and `cosh(distance) - 1`."""
    step = [d / x[1] for d in subtract(y, x)]
    excess = 0.5 * dot(step, [d / y[1] for d in subtract(y, x)])
    require(finite(16.0 * excess))
    return step, excess


class HalfPlane(Space):
    name = "half_plane"
    group = SL2()
    shapes = group.shapes | {"velocity": (2,), "equations": (6,)}
    curvature = -1.0

    def ruler(self, x: Vector) -> Real:
        return x[1]

    def contains(self, x: Vector, atol: Real) -> Real:
        return x[1] > 0.0

    def check_result(self, kind: str, value: Any) -> None:
        self.group.check_result(kind, value)
        if kind == "point":
            require(value[1] > 0.0)  # a height can underflow

    def lift(self, x: Vector) -> Matrix:
        r = sqrt(x[1])
        return [[r, x[0] / r], [0.0, 1.0 / r]]

    def project(self, g: Matrix) -> Vector:
        return self.act(g, [0.0, 1.0])

    def act(self, g: Matrix, x: Vector) -> Vector:
        """`(a z + b) / (c z + d)`. The height uses det g = 1, which the entries may have lost."""
        top, bottom = ([p * x[0] + q, p * x[1]] for p, q in g)
        size = dot(bottom, bottom)
        return [dot(top, bottom) / size, x[1] / size]

    def distance(self, x: Vector, y: Vector) -> Real:
        excess = _offset(x, y)[1]
        return distance_over_sinh(excess) * kinked_sqrt(excess) * sqrt(excess + 2.0)

    def exp(self, x: Vector, v: Vector) -> Vector:
        """At i, with `g = exp([[vy, vx], [vx, -vy]])`, the geodesic ends at `(g01 + i) / g11`."""
        across, up = (d / x[1] for d in v)
        (_, b), (_, d) = self.group.exp([up, across, across])
        return [x[0] + x[1] / d * b, x[1] / d]

    def log(self, x: Vector, y: Vector) -> Vector:
        """The inverse of `exp`, read from `g01` and `g11 = cosh - vy sinh / distance`."""
        (across, up), excess = _offset(x, y)
        ratio = x[1] / y[1]
        return scale(x[1] * distance_over_sinh(excess), [across * ratio, excess + up * ratio])

    def parallel_transport(self, x: Vector, y: Vector, v: Vector) -> Vector:
        """v is scaled by the ratio of the heights, and turned by twice the angle of (a, b)."""
        a, b = balanced([x[1] + y[1], x[0] - y[0]])
        cosine, sine = scale(y[1] / x[1] / (a * a + b * b), [(a - b) * (a + b), 2.0 * a * b])
        return [cosine * v[0] - sine * v[1], sine * v[0] + cosine * v[1]]

    def velocity(self, x: Vector, xi: Vector) -> Vector:
        """`b + 2 a z - c z^2`."""
        (p, q), (a, b, c) = x, xi
        return [b + 2.0 * a * p - c * (p - q) * (p + q), 2.0 * q * (a - c * p)]

    def generator(self, x: Vector, v: Vector) -> Vector:
        """The symmetric matrix that gives i this velocity, conjugated by `lift(x)`."""
        p, q = x
        a, b = 0.5 * v[1] / q, 0.5 * v[0] / q
        c = b / q
        return [a + p * c, q * b - p * (2.0 * a + p * c), c]
