"""Ops and whole workloads in PyTorch, entry by entry, which is the form that `torch.compile` fuses best.

A vector is a list of tensors and a matrix a list of rows. They take the usual care at 0 and none
at a half turn, and check nothing, so they do less work than liefm does.
"""

import torch
from by_hand import matrix, vector


def entries(v):
    return list(v.unbind(-1))


def rows(m):
    return [entries(row) for row in m.unbind(-2)]


def dot(a, b):
    first, *rest = (x * y for x, y in zip(a, b, strict=True))
    return sum(rest, first)


def cross(a, b):
    return [a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))]


def transposed(m):
    return [list(column) for column in zip(*m, strict=True)]


def applied(m, v):
    return [dot(row, v) for row in m]


def times(a, b):
    return [applied(transposed(b), row) for row in a]


def plus(a, b):
    return [x + y for x, y in zip(a, b, strict=True)]


def scaled(s, v):
    return [s * x for x in v]


def polynomial(w, a, b):
    """`I + a hat(w) + b hat(w)^2`."""
    (x, y, z), (bx, by, bz), (ax, ay, az) = w, scaled(b, w), scaled(a, w)
    return [
        [1 - by * y - bz * z, bx * y - az, bx * z + ay],
        [bx * y + az, 1 - bx * x - bz * z, by * z - ax],
        [bx * z - ay, by * z + ax, 1 - bx * x - by * y],
    ]


def _series(w):
    """The coefficients of the exponential and of its Jacobian."""
    square = dot(w, w).clamp(min=1e-20)
    half = square.sqrt() / 2
    sinc = half.sin() / half
    a = sinc * half.cos()
    return a, sinc * sinc / 2, torch.where(square < 1e-3, 1 / 6, (1 - a) / square.clamp(min=1e-3))


def exp(w):
    return polynomial(w, *_series(w)[:2])


def _log(r):
    """The rotation vector, its length, and the cotangent of half that."""
    twice = [r[2][1] - r[1][2], r[0][2] - r[2][0], r[1][0] - r[0][1]]
    sine, cosine = dot(twice, twice).clamp(min=1e-20).sqrt(), r[0][0] + r[1][1] + r[2][2] - 1
    angle = sine.atan2(cosine)
    return scaled(angle / sine, twice), angle, (2 + cosine) / sine


def log(r):
    return _log(r)[0]


def difference(r0, r1):
    return log(times(transposed(r0), r1))


def pose(g):
    m = rows(g[..., :3, :])
    return [row[:3] for row in m], [row[3] for row in m]


def between(g, h):
    back = transposed(g[0])
    return times(back, h[0]), applied(back, [b - a for a, b in zip(g[1], h[1], strict=True)])


def _pose_log(g):
    w, angle, cot = _log(g[0])
    safe = angle.clamp(min=0.03)
    c = torch.where(angle < 0.03, 1 / 12, (1 / safe - cot / 2) / safe)
    across = cross(w, g[1])
    return plus(plus(g[1], scaled(-0.5, across)), scaled(c, cross(w, across))), w, angle, cot, c


def pose_log(g):
    u, w, *_ = _pose_log(g)
    return vector(*u, *w)


def pose_exp(v):
    u, w = (entries(part) for part in v.split(3, -1))
    a, b, c = _series(w)
    return polynomial(w, a, b), applied(polynomial(w, b, c), u)


def top_rows(turn, shift):
    return [[*row, x] for row, x in zip(turn, shift, strict=True)]


def residual(Z, Ti, Tj):
    return pose_log(between(pose(Z), between(pose(Ti), pose(Tj))))


def graph_residuals(T, Z, i, j):
    return residual(Z, T[i], T[j])


def graph_jacobians(T, Z, i, j):
    """In closed form, from the inverse right Jacobian [[A, B], [0, A]] and the adjoint."""
    turn, shift = relative = between(pose(T[i]), pose(T[j]))
    u, w, angle, cot, c = _pose_log(between(pose(Z), relative))
    square, along = angle.clamp(min=0.3).square(), dot(w, u)
    slope = ((1 + cot * cot) / 4 - c - 1 / square) / square
    d = along * torch.where(angle < 0.3, 1 / 360 + angle.square() / 7560, slope)
    A, e = polynomial(w, 0.5, c), plus(scaled(c, u), scaled(d / 2, w))
    diagonal = -2 * c * along - d * dot(w, w)
    B = [[e[a] * w[b] + w[a] * e[b] for b in range(3)] for a in range(3)]
    for a, b, k in ((1, 2, 0), (2, 0, 1), (0, 1, 2)):
        B[k][k], B[a][b], B[b][a] = B[k][k] + diagonal, B[a][b] - u[k] / 2, B[b][a] + u[k] / 2
    C = [scaled(-1, applied(turn, row)) for row in A]
    D = [plus(scaled(-1, applied(turn, b)), cross(shift, k)) for b, k in zip(B, C, strict=True)]
    zeros = [torch.zeros_like(c)] * 3

    def blocks(diagonal, corner):
        top = [a + b for a, b in zip(diagonal, corner, strict=True)]
        return matrix(*top, *(zeros + row for row in diagonal))

    return vector(*u, *w), blocks(C, D), blocks(A, B)


def graph_loss(step, T, Z, i, j):
    (turn, shift), (more_turn, more_shift) = pose(T), pose_exp(step)
    moved = matrix(*top_rows(times(turn, more_turn), plus(shift, applied(turn, more_shift))))
    return graph_residuals(moved, Z, i, j).square().sum()


def splat_covariances(q, log_scale):
    (w, *v), scale = entries(q), entries(log_scale.exp())
    twice = 2 / (w * w + dot(v, v))
    m = [
        [x * s for x, s in zip(row, scale, strict=True)] for row in polynomial(v, twice * w, twice)
    ]
    return matrix(*times(m, transposed(m)))


def slerp(keys, k, u):
    steps = vector(*difference(rows(keys[:-1]), rows(keys[1:])))
    return matrix(*times(rows(keys[k]), exp(scaled(u, entries(steps[k])))))


def spline_weights(u):
    cube, square = u * u * u, u * u
    return (5 + 3 * u - 3 * square + cube) / 6, (1 + 3 * u + 3 * square - 2 * cube) / 6, cube / 6


def spline(keys, k, u):
    steps, r = vector(*difference(rows(keys[:-1]), rows(keys[1:]))), rows(keys[k])
    for n, weight in enumerate(spline_weights(u)):
        r = times(r, exp(scaled(weight, entries(steps[k + n]))))
    return matrix(*r)


def reprojection_jacobians(cameras, points, seen, i, j):
    camera, point = entries(cameras[i]), entries(points[j])
    w, (focal, k1, k2) = camera[:3], camera[6:]
    a, b, c = _series(w)
    turn, left = polynomial(w, a, b), polynomial(w, b, c)
    turned = applied(turn, point)
    x, y, z = plus(turned, camera[3:6])
    p = [-x / z, -y / z]
    n = dot(p, p)
    bend, slope = 1 + n * (k1 + n * k2), 2 * (k1 + 2 * k2 * n)
    by_camera, by_point = [], []
    for row in range(2):
        by_p = [focal * (slope * p[row] * p[k] + bend * (k == row)) for k in range(2)]
        by_shift = scaled(-1 / z, [*by_p, dot(by_p, p)])
        by_turn = applied(transposed(left), cross(turned, by_shift))
        by_camera.append([*by_turn, *by_shift, *scaled(p[row], [bend, focal * n, focal * n * n])])
        by_point.append(applied(transposed(turn), by_shift))
    return vector(*scaled(focal * bend, p)) - seen, matrix(*by_camera), matrix(*by_point)


def corrupt_frames(R0, x0, R1, x1, t):
    start = rows(R0)
    turn = times(start, exp(scaled(t, difference(start, rows(R1)))))
    return matrix(*turn), torch.lerp(x0, x1, t[:, None])


def frame_loss(R_guess, x_guess, Rt, R1, x1, t):
    true, guess = (difference(rows(Rt), rows(R)) for R in (R1, R_guess))
    miss = plus(true, scaled(-1, guess)) + scaled(0.1, entries(x1 - x_guess))
    return (dot(miss, miss) / (1 - t.clamp(max=0.9)).square()).mean()
