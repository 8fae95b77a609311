"""Euler angles in all 24 sequences.

The sequence is an operand, so one kernel serves them all. Each is computed as extrinsic xyx or xyz,
in a right-handed frame whose x and y are its first two axes.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

from liefm.formulas.functions import atan2, cos, kinked_sqrt, require_angle, sin
from liefm.formulas.linalg import Matrix, Vector, add, dot, scale, select, subtract, transpose
from liefm.formulas.scalar import Real, either, precision, where


def _code(axes: tuple[int, ...], intrinsic: bool) -> float:
    i, j, k = axes[::-1] if intrinsic else axes
    return 8.0 * i + 4 * ((j - i) % 3 == 2) + 2 * (i == k) + intrinsic


# SciPy's names: "xyz" turns about fixed axes, and "XYZ" about the body's own.
SEQUENCES = {
    "".join(letters[n] for n in axes): _code(axes, letters.isupper())
    for letters in ("xyz", "XYZ")
    for axes in product(range(3), repeat=3)
    if axes[0] != axes[1] != axes[2]
}


class _Sequence(NamedTuple):
    """The bits of a sequence's code, as truth values."""

    from_z: Real
    from_y: Real
    odd: Real  # the first two axes are not in cyclic order
    repeats: Real  # the third axis is the first
    intrinsic: Real


def _decode(code: Real) -> _Sequence:
    bits = []
    for weight in (16, 8, 4, 2, 1):
        bits.append(code > weight - 0.5)
        code = code - where(bits[-1], weight, 0.0)
    return _Sequence(*bits)


def _third(s: _Sequence, angle: Real) -> Real:
    """In an odd sequence the frame's z points against the third axis."""
    return where(s.repeats, angle, where(s.odd, -angle, angle))


def _canonical(s: _Sequence, angles: Vector) -> Vector:
    for angle in angles:
        require_angle(angle)
    first, second, third = select(s.intrinsic, angles[::-1], angles)
    return [first, second, _third(s, third)]


def _out_of_frame(s: _Sequence, v: Vector) -> Vector:
    x, (y, z) = v[0], select(s.odd, [-v[2], v[1]], v[1:])
    return select(s.from_z, [y, z, x], select(s.from_y, [z, x, y], [x, y, z]))


def _into_frame(s: _Sequence, v: Vector) -> Vector:
    x, y, z = select(s.from_z, [v[2], *v[:2]], select(s.from_y, [*v[1:], v[0]], v))
    return [x, *select(s.odd, [z, -y], [y, z])]


def _both_sides(change: Callable[[_Sequence, Vector], Vector], s: _Sequence, m: Matrix) -> Matrix:
    return transpose([change(s, column) for column in transpose([change(s, row) for row in m])])


def to_quaternion(angles: Vector, sequence: Real) -> Vector:
    """(w, x, y, z): the product of the three turns' quaternions, with its sign."""
    s = _decode(sequence)
    a, b, c = scale(0.5, _canonical(s, angles))
    (w, x), (y, z) = scale(cos(b), [cos(a), sin(a)]), scale(sin(b), [cos(a), -sin(a)])
    turned = select(s.repeats, [-x, w, -z, y], [-z, -y, x, w])
    q = add(scale(cos(c), [w, x, y, z]), scale(sin(c), turned))
    return [q[0], *_out_of_frame(s, q[1:])]


def to_matrix(angles: Vector, sequence: Real) -> Matrix:
    s = _decode(sequence)
    a, b, c = _canonical(s, angles)
    top = [cos(b), sin(b) * sin(a), sin(b) * cos(a)]
    middle = [0.0, cos(a), -sin(a)]
    bottom = [-sin(b), cos(b) * sin(a), cos(b) * cos(a)]
    # The last turn mixes the middle row with one of the others.
    other = select(s.repeats, scale(-1.0, bottom), top)
    mixed = subtract(scale(cos(c), other), scale(sin(c), middle))
    rows = [
        select(s.repeats, top, mixed),
        add(scale(cos(c), middle), scale(sin(c), other)),
        select(s.repeats, scale(-1.0, mixed), bottom),
    ]
    return _both_sides(_out_of_frame, s, rows)


def from_matrix(g: Matrix, sequence: Real, lock: Real = 0.0) -> Vector:
    """Within rounding of gimbal lock, or within the angle `lock`, the third angle is 0.

    Near the lock the first angle is poorly known. The last is read from what remains once the first
    is undone, so it makes up for that error, and the three still give g.
    """
    s = _decode(sequence)
    m = _both_sides(_into_frame, s, g)
    along, *first = select(s.repeats, m[0], m[2])  # the row that the last turn leaves alone
    across = kinked_sqrt(dot(first, first))
    locked = either(across <= 4 * precision(across).eps, across <= lock)
    across = where(locked, 0.0, across)
    sine, cosine = select(locked, select(s.intrinsic, [0.0, 1.0], [-m[1][2], m[1][1]]), first)
    x, y, z = (row[1] * cosine - row[2] * sine for row in m)
    a, c = atan2(sine, cosine), _third(s, atan2(where(s.repeats, z, -x), y))
    b = atan2(*select(s.repeats, [across, along], [-along, across]))
    return [where(s.intrinsic, c, a), b, where(locked, 0.0, where(s.intrinsic, a, c))]
