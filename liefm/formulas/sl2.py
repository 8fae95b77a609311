"""Real 2 x 2 matrices of determinant 1. Coordinates (a, b, c) stand for [[a, b], [c, -a]]."""

from math import pi
from typing import Any

from liefm.formulas import jacobians
from liefm.formulas.domain import ROUGHLY
from liefm.formulas.family import op
from liefm.formulas.functions import (
    SERIES_RANGE,
    angle_over_sine,
    cos,
    distance_over_sinh,
    exp,
    exp_limit,
    leading_digits,
    product_difference,
    require_angle,
    require_squared_angle,
    sin,
    stumpff,
)
from liefm.formulas.group import Group, group_shapes
from liefm.formulas.linalg import (
    Matrix,
    Vector,
    add,
    balancing_factor,
    determinant,
    entries,
    flattened,
    matmul,
    scale,
    scaled,
    select,
    trace,
)
from liefm.formulas.scalar import (
    SINGLE,
    Real,
    both,
    either,
    finite,
    maximum,
    precision,
    require,
    sqrt,
    where,
)


def _determinant_scale(g: Matrix) -> Real:
    return abs(g[0][0] * g[1][1]) + abs(g[0][1] * g[1][0])


class SL2(Group):
    name = "sl2"
    shapes = group_shapes(n=2, dim=3, point=2)

    def hat(self, v: Vector) -> Matrix:
        a, b, c = v
        return [[a, b], [c, -a]]

    def vee(self, X: Matrix) -> Vector:
        return [0.5 * (X[0][0] - X[1][1]), X[0][1], X[1][0]]

    def exp(self, v: Vector) -> Matrix:
        """`c_0 I + c_1 X`, as `X^2 = -det(X) I`."""
        a, b, c = v
        q = self._determinant(v)
        c0, c1 = stumpff(q, 0, True), stumpff(q, 1, True)
        # cosh s - |a| sinh(s) / s cancels for large s, so it is rewritten with s^2 - a^2 = b c.
        hyperbolic = q <= -SERIES_RANGE
        s = sqrt(where(hyperbolic, -q, 1.0))
        large = c0 + c1 * abs(a)
        small = where(hyperbolic, 1.0 / exp(s) + c1 * (b * c / (s + abs(a))), c0 - c1 * abs(a))
        return [[where(a < 0.0, small, large), c1 * b], [c1 * c, where(a < 0.0, large, small)]]

    def exp_volume(self, v: Vector) -> Real:
        c1 = stumpff(self._determinant(v), 1, True)
        return c1 * c1

    def _determinant(self, v: Vector) -> Real:
        q = determinant(self.hat(v))
        require_squared_angle(q)
        require(q > -(exp_limit(q) ** 2))
        return q

    def log(self, g: Matrix) -> Vector:
        """The traceless part, times `t / sin t` or `t / sinh t` for half-trace `cos t` or `cosh t`."""
        v, h = self.vee(g), 0.5 * trace(g)
        # Near trace -2 the trace has lost the angle. Elsewhere it is the better conditioned.
        sine_squared = where(h > -0.5, (1.0 - h) * (1.0 + h), determinant(self.hat(v)))
        elliptic = both(h <= 0.5, sine_squared > 0.0)
        minus_identity = both(h < 0.0, sum(map(abs, v)) <= 0.0)
        require(either(h > 0.5, either(elliptic, minus_identity)), finite(16.0 * h))
        factor = where(
            elliptic,
            angle_over_sine(where(elliptic, h, 0.0), where(elliptic, sine_squared, 1.0)),
            distance_over_sinh(h - 1.0),
        )
        return select(minus_identity, [0.0, -pi, pi], scale(factor, v))

    @op("element -> tangent")
    def log_up_to_sign(self, g: Matrix) -> Vector:
        sign = where(trace(g) < 0.0, -1.0, 1.0)
        return self.log(scaled(sign, g))

    @op("element element scalar -> element tangent", called="distance")
    def connect(self, g0: Matrix, g1: Matrix, t: Real) -> tuple[Matrix, Vector]:
        """A point and body velocity on a curve from g0 to g1: `interpolate` wherever that exists.

        At trace -2 the logarithm blows up, and below there is none. From -1.9 down the curve is
        `g0 exp(t a) exp(t b)`, where a is a half turn and b the logarithm of `-g0^-1 g1`.
        """
        m = self.between(g0, g1)
        detour = trace(m) < -1.9
        b = self.log(scaled(where(detour, -1.0, 1.0), m))
        turn = where(detour, where(m[1][0] < m[0][1], -pi, pi), 0.0)
        require_angle(t * turn)
        cosine, sine = cos(t * turn), sin(t * turn)
        first, second = [[cosine, -sine], [sine, cosine]], self.exp(scale(t, b))
        carried = matmul(self.inverse(second), matmul(self.hat([0.0, -turn, turn]), second))
        return matmul(matmul(g0, first), second), add(b, self.vee(carried))

    def inverse(self, g: Matrix) -> Matrix:
        (a, b), (c, d) = g
        return [[d, -b], [-c, a]]

    def adjoint(self, g: Matrix) -> Matrix:
        (a, b), (c, d) = g
        return [
            [a * d + b * c, -a * c, b * d],
            [-2.0 * a * b, a * a, -b * b],
            [2.0 * c * d, -c * c, d * d],
        ]

    def _ad(self, v: Vector) -> Matrix:
        a, b, c = v
        return [[0.0, -c, b], [-2.0 * b, 2.0 * a, 0.0], [2.0 * c, 0.0, -2.0 * a]]

    def right_jacobian(self, v: Vector) -> Matrix:
        q = 4.0 * determinant(self.hat(v))
        return jacobians.quadratic(self._ad(v), *jacobians.of_exp(q, signed=True))

    def inverse_right_jacobian(self, v: Vector) -> Matrix:
        q = 4.0 * determinant(self.hat(v))
        return jacobians.quadratic(self._ad(v), *jacobians.of_log(q, signed=True))

    def restored(self, g: Matrix) -> Matrix:
        # With large entries the determinant is mostly rounding error, and scaling by it would harm.
        return scaled(where(_determinant_scale(g) < 16.0, 1.5 - 0.5 * determinant(g), 1.0), g)

    def normalize(self, m: Matrix) -> Matrix:
        """Scaled to determinant 1, with the first row negated if it was negative."""
        top, bottom = (scale(balancing_factor(entries(m)), row) for row in m)
        det = product_difference(top[0], bottom[1], top[1], bottom[0])
        require(abs(det) > 0.0)
        r = 1.0 / sqrt(abs(det))
        return [scale(where(det < 0.0, -r, r), top), scale(r, bottom)]

    def near(self, g: Matrix) -> Real:
        """The determinant is near 1, as far as rounding lets large entries show it.

        They may have been rounded to two decimals, or computed in float32. If they all end in
        zero bits, they may have been stored in half precision.
        """
        sizes = [abs(x) for x in entries(g)]
        size = sum(sizes)
        dropped = precision(size).mantissa - 11
        short = abs(sum(leading_digits(x, dropped) for x in sizes) - size) <= 0.0
        rounding = size * (0.005 + size * where(short, 2.0**-9, 32 * SINGLE.eps))
        return either(abs(determinant(g) - 1.0) < 2 * ROUGHLY + rounding, rounding > 1e30)

    def check_result(self, kind: str, value: Any) -> None:
        require(finite(*flattened(value)))

    def oriented(self, g: Matrix) -> Real:
        # Rounding large entries can push a true element's determinant below 0, or overflow it.
        slack = 64 * precision(*g[0]).eps * _determinant_scale(g)
        return either(determinant(g) > 0.0, either(slack > 0.5 - determinant(g), slack > 1e30))

    def defects(self, g: Matrix) -> Vector:
        return [(determinant(g) - 1.0) / maximum(1.0, _determinant_scale(g))]
