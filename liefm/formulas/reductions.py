"""Norms and other functions of a whole vector, with PyTorch's conventions."""

import math
from functools import reduce

from liefm.formulas.elementary import (
    absolute,
    exp,
    flag,
    log,
    maximum,
    minimum,
    nonzero,
    norm_root,
    power,
)
from liefm.formulas.linalg import Vector, dot, scale
from liefm.formulas.scalar import Real, detach, where


def norm(v: Vector, order: float) -> Real:
    if order == 2:
        return norm_root(dot(v, v))
    if order in (0, 1):
        return sum(map(absolute if order else nonzero, v))
    if math.isinf(order):
        return reduce(maximum if order > 0 else minimum, map(absolute, v))
    total = sum(power(absolute(x), order) for x in v)
    return where(total <= 0.0, 0.0, power(where(total <= 0.0, 1.0, total), 1 / order))


def variance(v: Vector, correction: float | None = None) -> Real:
    centred = [x - sum(v) / len(v) for x in v]
    return dot(centred, centred) / (len(v) - (1 if correction is None else correction))


def logsumexp(v: Vector) -> Real:
    top = detach(reduce(maximum, v))
    return top + log(sum(exp(x - top) for x in v))


def log_softmax(v: Vector) -> Vector:
    total = logsumexp(v)
    return [x - total for x in v]


def softmax(v: Vector) -> Vector:
    weights = [exp(x - detach(reduce(maximum, v))) for x in v]
    return scale(1.0 / sum(weights), weights)


def best(v: Vector, sign: float) -> tuple[Real, Real]:
    """The first of the largest entries, or of the smallest, and its index. NaN beats all."""
    top, index = v[0], 0.0 * v[0]
    for k, x in enumerate(v[1:], 1):
        stays = where(top <= top, flag(sign * x <= sign * top), 1.0) > 0.0
        top, index = where(stays, top, x), where(stays, index, k)
    return top, index
