"""The unit sphere as SO(3)/SO(2), with base point e3."""

from math import pi

from liefm.formulas.family import op
from liefm.formulas.functions import (
    angle_over_sine,
    atan2,
    kinked_sqrt,
    require_squared_angle,
    stumpff,
)
from liefm.formulas.linalg import (
    Matrix,
    Vector,
    add,
    balanced,
    cross,
    dot,
    exact_cross,
    matvec,
    scale,
    select,
    subtract,
    unit,
)
from liefm.formulas.scalar import Real, both, precision, where
from liefm.formulas.so3 import SO3
from liefm.formulas.space import Space


class Sphere(Space):
    name = "sphere"
    group = SO3()
    shapes = group.shapes | {"velocity": (3,), "vector": (3,), "equations": (12,)}
    curvature = 1.0

    def contains(self, x: Vector, atol: Real) -> Real:
        return abs(dot(x, x) - 1.0) <= 2.0 * atol

    @op("vector -> point")
    def normalize(self, x: Vector) -> Vector:
        return unit(x)

    def lift(self, x: Vector) -> Matrix:
        """The turn about `e3 x x` that takes e3 to x: `I + K + K^2 / (1 + z)`."""
        # In the south 1 + z cancels, and equals (x^2 + y^2) / (1 - z). The pole turns about e2.
        south, z = x[2] < 0.0, x[2]
        heading = balanced(select(abs(x[0]) + abs(x[1]) > 0.0, x[:2], [1.0, 0.0]))
        a, b = select(south, heading, x[:2])
        k = where(south, 1.0 - z, 1.0) / where(south, dot(heading, heading), 1.0 + z)
        return [
            [1.0 - k * a * a, -k * a * b, x[0]],
            [-k * a * b, 1.0 - k * b * b, x[1]],
            [-x[0], -x[1], z],
        ]

    def project(self, g: Matrix) -> Vector:
        return [row[2] for row in g]

    def act(self, g: Matrix, x: Vector) -> Vector:
        return matvec(g, x)

    def distance(self, x: Vector, y: Vector) -> Real:
        normal = exact_cross(x, y)
        return atan2(kinked_sqrt(dot(normal, normal)), dot(x, y))

    def exp(self, x: Vector, v: Vector) -> Vector:
        """Along the great circle. The part of v along x is ignored."""
        v = subtract(v, scale(dot(x, v), x))
        q = dot(v, v)
        require_squared_angle(q)
        return add(scale(stumpff(q, 0, False), x), scale(stumpff(q, 1, False), v))

    def _heading(self, x: Vector, y: Vector) -> tuple[Vector, Real]:
        """y less its part along x, and whether y is x's antipode.

        Every direction leads there, and the heading is then the first axis of the lifted frame.
        """
        cosine = dot(x, y)
        # Starting from y + x or y - x keeps the digits at both ends.
        chord = add(y, scale(where(cosine < 0.0, 1.0, -1.0), x))
        across = subtract(chord, scale(dot(x, chord) / dot(x, x), x))
        antipode = both(cosine < 0.0, dot(across, across) < precision(cosine).eps ** 2 / 16)
        return select(antipode, [row[0] for row in self.lift(x)], across), antipode

    def log(self, x: Vector, y: Vector) -> Vector:
        across, antipode = self._heading(x, y)
        return scale(where(antipode, pi, angle_over_sine(dot(x, y), dot(across, across))), across)

    def parallel_transport(self, x: Vector, y: Vector, v: Vector) -> Vector:
        """The part of v along the heading turns with the great circle. That along x is ignored."""
        (across, antipode), cosine = self._heading(x, y), dot(x, y)
        # Past a quarter turn 1 + cos cancels, and equals sin^2 / (1 - cos).
        far = cosine < 0.0
        bend = where(far, 1.0 - cosine, 1.0) / where(far, dot(across, across), 1.0 + cosine)
        share = dot(across, v)
        inward = dot(x, v) + where(antipode, 0.0, share)
        return subtract(v, add(scale(bend * share, across), scale(inward, x)))

    def velocity(self, x: Vector, xi: Vector) -> Vector:
        return cross(xi, x)

    def generator(self, x: Vector, v: Vector) -> Vector:
        return cross(x, v)
