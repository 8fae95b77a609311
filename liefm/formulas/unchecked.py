"""Ops on any quaternion or matrix, for the modules that stand in for other libraries.

Those libraries take input off the group, and programs rely on what they give for it.
"""

from math import pi
from math import sqrt as root

from liefm.formulas import euler, quaternion
from liefm.formulas.family import Family, op
from liefm.formulas.functions import angle_over_sine, atan2, cos, kinked_sqrt, sin, stumpff
from liefm.formulas.linalg import (
    Matrix,
    Vector,
    add,
    balanced,
    cross,
    dot,
    entries,
    matmul,
    matvec,
    scale,
    select,
    solve,
    squared_norm,
    subtract,
    trace,
    transpose,
    unit,
)
from liefm.formulas.quaternion_groups import Quaternions
from liefm.formulas.scalar import Real, clamp, detach, maximum, minimum, precision, sqrt, where
from liefm.formulas.se3 import SE3
from liefm.formulas.so3 import SO3, stiffness


def _length(v: Vector) -> Real:
    return kinked_sqrt(dot(v, v))


def _cosine_of(sine: Real) -> Real:
    return kinked_sqrt((1.0 - sine) * (1.0 + sine))


def _arcsine(x: Real) -> Real:
    return atan2(x, _cosine_of(x))


def _positive(q: Vector) -> Vector:
    return scale(where(q[0] < 0.0, -1.0, 1.0), q)


def _or_identity(q: Vector) -> Vector:
    return select(sum(map(abs, q)) > 0.0, balanced(q), [1.0, 0.0, 0.0, 0.0])


class Unchecked(Family):
    """Quaternions are stored in `order`. Within a formula they are (w, x, y, z)."""

    shapes = {"quaternion": (4,), "vector": (3,), "twist": (6,), "rows": (6,), "columns": (3, 2)}
    shapes |= {"matrix": (3, 3), "4x4": (4, 4)}

    def __init__(self, order: str) -> None:
        group = Quaternions(order)
        self.name, self._read, self._write = order, group.quaternion, group.element

    @op("quaternion -> quaternion")
    def with_w_first(self, q: Vector) -> Vector:
        return self._read(q)

    @op("quaternion -> quaternion")
    def from_w_first(self, q: Vector) -> Vector:
        return self._write(q)

    @op("quaternion -> quaternion")
    def positive(self, q: Vector) -> Vector:
        return self._write(_positive(self._read(q)))

    @op("quaternion -> quaternion")
    def positive_unit(self, q: Vector) -> Vector:
        return self.positive(unit(q))

    @op("quaternion -> quaternion")
    def conjugate(self, q: Vector) -> Vector:
        w, *axis = self._read(q)
        return self._write([w, *scale(-1.0, axis)])

    @op("quaternion -> quaternion")
    def reciprocal(self, q: Vector) -> Vector:
        return scale(1.0 / dot(q, q), self.conjugate(q))

    @op("quaternion quaternion -> quaternion")
    def product(self, p: Vector, q: Vector) -> Vector:
        return self._write(quaternion.product(self._read(p), self._read(q)))

    @op("quaternion quaternion -> quaternion")
    def positive_product(self, p: Vector, q: Vector) -> Vector:
        return self.positive(self.product(p, q))

    @op("quaternion -> matrix")
    def scaled_matrix(self, q: Vector) -> Matrix:
        return quaternion.to_scaled_matrix(self._read(q))

    @op("quaternion vector -> vector")
    def sandwich(self, q: Vector, v: Vector) -> Vector:
        return matvec(self.scaled_matrix(q), v)

    @op("quaternion vector -> vector")
    def rotate(self, q: Vector, v: Vector) -> Vector:
        return matvec(quaternion.to_matrix(self._read(q)), v)

    @op("matrix -> quaternion")
    def pivot_quaternion(self, m: Matrix) -> Vector:
        rows = self._write(list(map(self._write, quaternion.davenport(m, 1.0))))
        return unit(quaternion.pivot_row(rows))

    @op("matrix -> quaternion")
    def positive_quaternion(self, m: Matrix) -> Vector:
        return self.positive(self.pivot_quaternion(m))

    @op("matrix scalar -> vector")
    def matrix_log(self, m: Matrix, sign: Real) -> Vector:
        return quaternion.to_rotation_vector(scale(sign, self._read(self.pivot_quaternion(m))))

    @op("quaternion -> vector")
    def shortest_log(self, q: Vector) -> Vector:
        return quaternion.to_rotation_vector(_or_identity(self._read(q)))

    @op("quaternion scalar -> vector")
    def scaled_log(self, q: Vector, shortest: Real) -> Vector:
        q = self._read(q)
        q = scale(where(q[0] > 0.0, 1.0, 1.0 - 2.0 * shortest), q)
        w, *axis = unit(_or_identity(q))
        return scale(2.0 * angle_over_sine(w, dot(axis, axis)), q[1:])

    @op("4x4 -> twist")
    def row_pose_log(self, m: Matrix) -> Vector:
        return SE3().log(transpose(m))

    @op("quaternion quaternion scalar scalar -> quaternion")
    def slerp(self, q0: Vector, q1: Vector, t: Real, shortest: Real) -> Vector:
        q1 = scale(where(dot(q0, q1) < 0.0, 1.0 - 2.0 * shortest, 1.0), q1)
        across = subtract(q1, scale(dot(q0, q1), q0))
        v = scale(t * angle_over_sine(dot(q0, q1), dot(across, across)), across)
        c0, c1 = (stumpff(dot(v, v), k, False) for k in (0, 1))
        return unit(add(scale(c0, q0), scale(c1, v)))

    @op("scalar scalar scalar -> quaternion")
    def uniform(self, share: Real, first: Real, second: Real) -> Vector:
        pairs = ((sqrt(1.0 - share), 2 * pi * first), (sqrt(share), 2 * pi * second))
        return [radius * f(angle) for radius, angle in pairs for f in (sin, cos)]

    @op("matrix scalar scalar -> vector")
    def matrix_angles(self, m: Matrix, sequence: Real, lock: Real) -> Vector:
        return euler.from_matrix(m, sequence, lock)

    @op("quaternion scalar scalar -> vector")
    def quaternion_angles(self, q: Vector, sequence: Real, lock: Real) -> Vector:
        return euler.from_matrix(quaternion.to_matrix(_or_identity(self._read(q))), sequence, lock)

    @op("matrix matrix -> matrix")
    def matrix_product(self, a: Matrix, b: Matrix) -> Matrix:
        return matmul(a, b)

    @op("matrix -> scalar")
    def gram_error(self, m: Matrix) -> Real:
        return _length(entries(SO3().gram_error(m)))

    @op("matrix -> scalar")
    def cosine(self, m: Matrix) -> Real:
        return 0.5 * (trace(m) - 1.0)

    @op("matrix matrix -> scalar")
    def relative_cosine(self, a: Matrix, b: Matrix) -> Real:
        return 0.5 * (dot(entries(a), entries(b)) - 1.0)

    @op("scalar scalar -> scalar")
    def arccosine(self, x: Real, margin: Real) -> Real:
        inner = clamp(x, margin - 1.0, 1.0 - margin)
        sine = _cosine_of(inner)
        slope = where(sine > 0.0, 1.0, 0.0) / where(sine > 0.0, sine, 1.0)
        return atan2(sine, inner) - slope * (x - inner)

    @op("matrix matrix scalar -> scalar")
    def matrix_chord_angle(self, a: Matrix, b: Matrix, limit: Real) -> Real:
        sine = _length(subtract(entries(a), entries(b))) * (1 / root(8))
        return 2.0 * _arcsine(minimum(sine, limit))

    @op("quaternion quaternion -> scalar")
    def quaternion_chord_angle(self, p: Vector, q: Vector) -> Real:
        nearer = scale(where(dot(p, q) < 0.0, -1.0, 1.0), q)
        return 4.0 * _arcsine(0.5 * _length(subtract(p, nearer)))

    @op("scalar -> scalar")
    def sinc(self, x: Real) -> Real:
        return stumpff(x * x, 1, False)

    @op("scalar -> scalar")
    def reciprocal_sinc(self, x: Real) -> Real:
        return 1.0 / self.sinc(x)

    @op("rows scalar -> matrix")
    def orthonormal_rows(self, rows: Vector, floor: Real) -> Matrix:
        first, second = scale(1.0 / maximum(_length(rows[:3]), floor), rows[:3]), rows[3:]
        for _ in range(2):  # the second pass removes the rounding of the first
            second = subtract(second, scale(dot(first, second), first))
        second = scale(1.0 / maximum(_length(second), floor), second)
        return [first, second, cross(first, second)]

    @op("columns scalar -> matrix")
    def orthonormal_columns(self, columns: Matrix, floor: Real) -> Matrix:
        return transpose(self.orthonormal_rows(entries(transpose(columns)), floor))

    @op("matrix matrix scalar -> matrix")
    def damped(self, g: Matrix, m: Matrix, damping: Real) -> Matrix:
        s = matmul(transpose(g), m)
        h, torque = stiffness(s), SO3().vee(s)
        floor = damping * damping + 16 * precision(damping).eps * squared_norm(h) + 1e-36
        square = [
            [x + floor * float(i == j) for j, x in enumerate(row)]
            for i, row in enumerate(matmul(h, h))
        ]
        turn = solve(square, matvec(h, [x - detach(x) for x in torque]))
        return matmul(g, quaternion.to_matrix([1.0, *turn]))

    @op("4x4 -> matrix")
    def from_quadratic_form(self, a: Matrix) -> Matrix:
        form = self._read(list(map(self._read, a)))

        def entry(i: int, j: int) -> Real:
            basis = [[float((r, c) == (i, j)) for c in range(3)] for r in range(3)]
            return -0.25 * dot(entries(quaternion.davenport(basis, 0.0)), entries(form))

        return [[entry(i, j) for j in range(3)] for i in range(3)]
