"""Euler angles in all 24 sequences, to and from quaternions (w, x, y, z).

The sequence is an operand, so one kernel serves them all. Each is computed as extrinsic xyx or xyz,
in a right-handed frame whose x and y are its first two axes. The way back is that of Bernardes and
Viollet (2022), which is well conditioned at every angle.
"""

from itertools import product
from typing import NamedTuple

from liefm.formulas.functions import atan2, cos, kinked_sqrt, require_angle, sin
from liefm.formulas.linalg import Vector, add, dot, scale, select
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


def to_quaternion(angles: Vector, sequence: Real) -> Vector:
    s = _decode(sequence)
    for angle in angles:
        require_angle(angle)
    first, second, third = scale(0.5, select(s.intrinsic, angles[::-1], angles))
    third = _third(s, third)
    w, x = scale(cos(second), [cos(first), sin(first)])
    y, z = scale(sin(second), [cos(first), -sin(first)])
    turned = select(s.repeats, [-x, w, -z, y], [-z, -y, x, w])
    w, x, y, z = add(scale(cos(third), [w, x, y, z]), scale(sin(third), turned))
    y, z = select(s.odd, [-z, y], [y, z])
    return [w, *select(s.from_z, [y, z, x], select(s.from_y, [z, x, y], [x, y, z]))]


def _angle_of_product(p: Vector, q: Vector) -> Real:
    return atan2(p[0] * q[1] + p[1] * q[0], p[0] * q[0] - p[1] * q[1])


def from_quaternion(q: Vector, sequence: Real) -> Vector:
    """At gimbal lock only a sum or a difference of two angles is known, and the third is 0."""
    s, (w, x, y, z) = _decode(sequence), q
    x, y, z = select(s.from_z, [z, x, y], select(s.from_y, [y, z, x], [x, y, z]))
    y, z = select(s.odd, [z, -y], [y, z])
    # Two complex numbers, whose angles are half the sum and half the difference of the outer two.
    plus = select(s.repeats, [w, x], [w - y, x + z])
    minus = select(s.repeats, [y, z], [w + y, z - x])
    p, m = dot(plus, plus), dot(minus, minus)
    root = 2.0 * kinked_sqrt(p * m)
    second = atan2(*select(s.repeats, [root, p - m], [4.0 * (w * y - x * z), root]))

    lost = (3 * precision(p).eps) ** 2
    no_plus, no_minus = p < lost * m, m < lost * p
    sign = where(s.intrinsic, 1.0, -1.0)
    plus = select(no_plus, [minus[0], sign * minus[1]], plus)
    minus = select(no_minus, [plus[0], sign * plus[1]], minus)
    first = _angle_of_product(plus, [minus[0], -minus[1]])
    third = _third(s, _angle_of_product(plus, minus))
    first, third = select(s.intrinsic, [third, first], [first, third])
    return [first, second, where(either(no_plus, no_minus), 0.0, third)]
