"""Similarities [[s R, t], [0, 1]]. Coordinates are the translation part, rotation vector and log s."""

from math import factorial
from typing import Any, NamedTuple

from liefm.formulas import jacobians
from liefm.formulas.affine import Affine
from liefm.formulas.functions import (
    SERIES_RANGE,
    exp,
    ln,
    require_squared_angle,
    stumpff,
    stumpff_slope,
)
from liefm.formulas.group import Group, group_shapes
from liefm.formulas.linalg import (
    Matrix,
    Vector,
    add,
    block_triangular,
    cross,
    dot,
    entries,
    flattened,
    matmul,
    scale,
    scaled,
    select,
    skew,
    squared_norm,
    subtract,
    trace,
    transpose,
)
from liefm.formulas.scalar import Real, both, finite, precision, require, sqrt, where
from liefm.formulas.se3 import turned
from liefm.formulas.so3 import SO3

_SO3 = SO3()


def _largest_log_scale(x: Real) -> float:
    """Up to here a scale's square is a normal number."""
    return 40.0 if precision(x).bits == 32 else 340.0


def _squared_scale(m: Matrix) -> Real:
    return squared_norm(m) * (1 / 3)


def _rotation(m: Matrix) -> Matrix:
    return scaled(1.0 / sqrt(_squared_scale(m)), m)


class ScaledRotations(Group):
    """The matrices s R, with the rotation vector and log s as coordinates."""

    def hat(self, v: Vector) -> Matrix:
        return jacobians.quadratic(skew(v[:3]), 1.0, 0.0, v[3])

    def vee(self, X: Matrix) -> Vector:
        return [*_SO3.vee(X), trace(X) * (1 / 3)]

    def exp(self, v: Vector) -> Matrix:
        require(abs(v[3]) < _largest_log_scale(v[3]))
        return scaled(exp(v[3]), _SO3.exp(v[:3]))

    def log(self, g: Matrix) -> Vector:
        return [*_SO3.log(_rotation(g)), 0.5 * ln(_squared_scale(g))]

    def exp_volume(self, v: Vector) -> Real:
        return _SO3.exp_volume(v[:3])

    def inverse(self, g: Matrix) -> Matrix:
        return scaled(1.0 / _squared_scale(g), transpose(g))

    def _with_scale(self, m: Matrix) -> Matrix:
        return block_triangular(m, [[0.0]] * 3, [[1.0]])

    def adjoint(self, g: Matrix) -> Matrix:
        return self._with_scale(_rotation(g))

    def right_jacobian(self, v: Vector) -> Matrix:
        return self._with_scale(_SO3.right_jacobian(v[:3]))

    def inverse_right_jacobian(self, v: Vector) -> Matrix:
        return self._with_scale(_SO3.inverse_right_jacobian(v[:3]))

    def normalize(self, m: Matrix) -> Matrix:
        r = _SO3.normalize(m)
        s = dot(entries(r), entries(m)) * (1 / 3)
        require(s > 0.0)
        return scaled(s, r)

    def restored(self, g: Matrix) -> Matrix:
        return scaled(sqrt(_squared_scale(g)), _SO3.restored(_rotation(g)))

    def oriented(self, g: Matrix) -> Real:
        return _SO3.oriented(_rotation(g))

    def defects(self, g: Matrix) -> Vector:
        return _SO3.defects(_rotation(g))

    def near(self, g: Matrix) -> Real:
        size = _squared_scale(g)
        return both(size > 4 / precision(size).huge, _SO3.near(_rotation(g)))


class _Weights(NamedTuple):
    """`V = (exp(Z) - I) / Z` for `Z = sigma I + K`, and its derivatives in sigma and in `q = |w|^2`.

    Each is (a, b, c), which stands for `a I + b K + c K^2`. Note that `K^3 = -q K`.
    """

    value: Vector
    by_sigma: Vector
    by_q: Vector


def _series(sigma: Real, q: Real) -> _Weights:
    def times_z(x: Vector) -> Vector:
        return add(scale(sigma, x), [0.0, x[0] - q * x[2], x[1]])

    x = _Weights(*[[0.0, 0.0, 0.0]] * 3)
    for n in range(15 if precision(sigma).bits == 32 else 23, 0, -1):
        x = _Weights(
            add(times_z(x.value), [1 / factorial(n), 0.0, 0.0]),
            add(times_z(x.by_sigma), x.value),
            add(times_z(x.by_q), [0.0, -x.value[2], 0.0]),
        )
    return x


def _weights(w: Vector) -> _Weights:
    """Near 0 the series. Elsewhere the solution of `Z V = exp(Z) - I`, and of its derivatives."""
    sigma, q = w[3], dot(w[:3], w[:3])
    require_squared_angle(q)
    require(abs(sigma) < _largest_log_scale(sigma))
    flat, small = sigma * sigma < SERIES_RANGE, sigma * sigma + q < SERIES_RANGE
    series = _series(where(flat, sigma, 0.0), where(small, q, 0.0))
    s, size = exp(sigma), where(small, 1.0, sigma * sigma + q)

    def over_z(a: Real, b: Real, c: Real) -> Vector:
        """The quotient whose first weight is a, of a matrix whose other weights are b and c."""
        return [a, (sigma * (b - a) + q * c) / size, (sigma * c - (b - a)) / size]

    a = where(flat, series.value[0], (s - 1.0) / where(flat, 1.0, sigma))
    slope = where(flat, series.by_sigma[0], (s - a) / where(flat, 1.0, sigma))
    c1, c2 = s * stumpff(q, 1, False), s * stumpff(q, 2, False)
    value = over_z(a, c1, c2)
    by_sigma = over_z(slope, c1 - value[1], c2 - value[2])
    by_q = over_z(0.0, s * stumpff_slope(q, 1, False) + value[2], s * stumpff_slope(q, 2, False))
    pairs = zip(series, (value, by_sigma, by_q), strict=True)
    return _Weights(*(select(small, near, far) for near, far in pairs))


def _in_the_plane(w: Vector) -> tuple[Real, Real, Real, Real]:
    """With `V = a (I + b K + c K^2)`: a, b, and the two numbers `c (1 - q c)` and `|V / a|^2` that
    describe it across the axis, where it multiplies by a complex number."""
    (a, b, c), q = _weights(w).value, dot(w[:3], w[:3])
    b, c = b / a, c / a
    real = 1.0 - q * c
    return a, b, c * real, real * real + q * b * b


class Sim3(Affine):
    name = "sim3"
    shapes = group_shapes(n=4, dim=7, point=3) | {"rotation": (3, 3)}
    linear = ScaledRotations()

    def check_result(self, kind: str, value: Any) -> None:
        require(finite(*flattened(value)))

    def translation(self, w: Vector, u: Vector) -> Vector:
        return _times(_weights(w).value, w[:3], u)

    def inverse_translation(self, w: Vector, t: Vector) -> Vector:
        a, b, mixed, size = _in_the_plane(w)
        return scale(1.0 / a, turned(-b / size, (b * b - mixed) / size, w[:3], t))

    def exp_volume(self, v: Vector) -> Real:
        a, _, _, size = _in_the_plane(scale(-1.0, v[3:]))
        return a * a * a * size * self.linear.exp_volume(v[3:])

    def _coupling(self, v: Vector) -> Matrix:
        """The columns of the right Jacobian's top right block.

        It is the left one at -v: how `t = V u` changes with w, less what the turn and the change
        of scale would do to t alone.
        """
        u, w = self.coordinates(scale(-1.0, v))
        weights, axis = _weights(w), w[:3]
        (_, b, c), by_q = weights.value, _times(weights.by_q, axis, u)
        t, columns = self.translation(w, u), []
        for i, turn in enumerate(transpose(_SO3.right_jacobian(v[3:6]))):
            e = [float(i == j) for j in range(3)]
            twice = add(cross(e, cross(axis, u)), cross(axis, cross(e, u)))
            change = add(add(scale(b, cross(e, u)), scale(c, twice)), scale(2.0 * axis[i], by_q))
            columns.append(add(change, cross(t, turn)))
        return [*columns, subtract(_times(weights.by_sigma, axis, u), t)]

    def right_jacobian(self, v: Vector) -> Matrix:
        w = scale(-1.0, v[3:])
        a, b, c = _weights(w).value
        top = jacobians.quadratic(skew(w[:3]), b, c, a)
        turns = self.linear.right_jacobian(v[3:])
        return block_triangular(top, transpose(self._coupling(v)), turns)

    def inverse_right_jacobian(self, v: Vector) -> Matrix:
        w, turns = scale(-1.0, v[3:]), self.linear.inverse_right_jacobian(v[3:])
        axes = [[float(i == j) for j in range(3)] for i in range(3)]
        top = transpose([self.inverse_translation(w, e) for e in axes])
        coupling = matmul(top, matmul(transpose(self._coupling(v)), turns))
        return block_triangular(top, scaled(-1.0, coupling), turns)


def _times(weights: Vector, w: Vector, u: Vector) -> Vector:
    return turned(weights[1], weights[2], w, u, diagonal=weights[0])
