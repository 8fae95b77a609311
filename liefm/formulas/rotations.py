"""What rotations share: in the plane and in space, and as matrices and as quaternions."""

from abc import abstractmethod

from liefm.formulas import euler, jacobians
from liefm.formulas.domain import ROUGHLY
from liefm.formulas.family import op
from liefm.formulas.functions import require_squared_angle, stumpff
from liefm.formulas.group import Element, Group
from liefm.formulas.linalg import (
    Matrix,
    Vector,
    add,
    determinant,
    dot,
    entries,
    matmul,
    scale,
    skew,
    squared_norm,
    subtract,
    transpose,
)
from liefm.formulas.scalar import Real, both, where


def half_angle_sinc_squared(w: Vector) -> Real:
    """`(sin(t/2) / (t/2))^2` with `t = |w|`: how `exp` scales area in a plane that turns by t."""
    require_squared_angle(dot(w, w))
    sinc = stumpff(0.25 * dot(w, w), 1, False)
    return sinc * sinc


class Rotations(Group):
    @abstractmethod
    def angle(self, g: Element) -> Real:
        """The angle that g turns by, in [0, pi]."""

    @op("element element -> scalar")
    def distance(self, g0: Element, g1: Element) -> Real:
        return self.angle(self.between(g0, g1))


class RotationMatrices(Rotations):
    def inverse(self, g: Matrix) -> Matrix:
        return transpose(g)

    def gram_error(self, g: Matrix) -> Matrix:
        return [[dot(a, b) - float(i == j) for j, b in enumerate(g)] for i, a in enumerate(g)]

    def defects(self, g: Matrix) -> Vector:
        return [x for i, row in enumerate(self.gram_error(g)) for x in row[: i + 1]]

    def restored(self, g: Matrix) -> Matrix:
        correction = matmul([scale(0.5, row) for row in self.gram_error(g)], g)
        return [subtract(a, b) for a, b in zip(g, correction, strict=True)]

    @op("point point point point scalar -> moments", called="align")
    def moments(self, x0: Vector, y0: Vector, x: Vector, y: Vector, weight: Real) -> Vector:
        """One pair's terms in the sums that `align` needs, about the points x0 and y0."""
        x, y = subtract(x, x0), subtract(y, y0)
        weighted = scale(weight, x)
        products = [a * b for a in y for b in weighted]
        return [*weighted, *scale(weight, y), dot(weighted, x), *products]

    def _about_the_centres(self, sums: Vector, shift: Real) -> tuple[Real, Matrix]:
        """x's spread and the covariance: about the centroids if `shift` is 1, and else as summed."""
        (n,) = self.shapes["point"]
        x, y, products = scale(shift, sums[:n]), sums[n : 2 * n], sums[2 * n + 1 :]
        rows = [subtract(products[n * i : n * (i + 1)], scale(a, x)) for i, a in enumerate(y)]
        return sums[2 * n] - dot(x, x), rows

    @op("moments scalar -> matrix", called="align")
    def covariance(self, sums: Vector, shift: Real) -> Matrix:
        """The matrix whose nearest rotation is the best one."""
        return self._about_the_centres(sums, shift)[1]

    @op("product moments point point scalar scalar -> point scalar", called="align")
    def placement(
        self, g: Matrix, sums: Vector, x0: Vector, y0: Vector, shift: Real, resize: Real
    ) -> tuple[Vector, Real]:
        """The best translation after the rotation g, and the best scale, or 1 unless `resize`."""
        n, (spread, covariance) = len(g), self._about_the_centres(sums, shift)
        gain = dot(entries(g), entries(covariance))
        s = where(resize > 0.5, gain, 1.0) / where(resize > 0.5, spread, 1.0)
        moved = scale(s, self.act(g, add(sums[:n], x0)))
        return subtract(add(sums[n : 2 * n], y0), moved), s

    def near(self, g: Matrix) -> Real:
        """For singular values 1 + e_i, `excess` is twice the sum of the e_i^2, to second order.

        Its only other zero is at determinant 0.
        """
        n, det = len(g), determinant(g)
        excess = squared_norm(g) + det * (det - 4.0) + (3 - n)
        return both(det > 0.5, excess < 2 * n * ROUGHLY**2)


class SpatialRotations(Rotations):
    """Rotations of space in any form. Coordinates are the rotation vector."""

    def hat(self, v: Vector) -> Matrix:
        return skew(v)

    def vee(self, X: Matrix) -> Vector:
        return scale(0.5, [X[2][1] - X[1][2], X[0][2] - X[2][0], X[1][0] - X[0][1]])

    def exp_volume(self, v: Vector) -> Real:
        return half_angle_sinc_squared(v)

    def adjoint(self, g: Element) -> Matrix:
        return self.as_matrix(g)

    def right_jacobian(self, v: Vector) -> Matrix:
        return jacobians.quadratic(skew(v), *jacobians.of_exp(dot(v, v)))

    def inverse_right_jacobian(self, v: Vector) -> Matrix:
        return jacobians.quadratic(skew(v), *jacobians.of_log(dot(v, v)))

    @abstractmethod
    @op("angles sequence -> element", called="from_euler")
    def from_angles(self, angles: Vector, sequence: Real) -> Element: ...

    @op("element sequence -> angles", called="to_euler")
    def to_angles(self, g: Element, sequence: Real) -> Vector:
        return euler.from_matrix(self.as_matrix(g), sequence)
