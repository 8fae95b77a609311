"""Plain PyTorch versions, written for `torch.compile` to fuse, of ops that peers lack.

They take the usual care at 0 and none elsewhere, so they do less work than liefm's.
"""

import torch


def matrix(*rows):
    entries = torch.broadcast_tensors(*(x for row in rows for x in row))
    return torch.stack(entries, -1).unflatten(-1, (len(rows), -1))


def vector(*entries):
    return torch.stack(torch.broadcast_tensors(*entries), -1)


def times(a, b):
    """A product that fuses, as `@` does not."""
    return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)


def applied(m, x):
    return (m * x.unsqueeze(-2)).sum(-1)


def dot(a, b):
    return (a * b).sum(-1)


def cross(a, b):
    return torch.linalg.cross(*torch.broadcast_tensors(a, b))


def sinc(x):
    return torch.sinc(x / torch.pi)


def length(v):
    return dot(v, v).clamp(min=1e-30).sqrt()


def det2(m):
    return m[..., 0, 0] * m[..., 1, 1] - m[..., 0, 1] * m[..., 1, 0]


class Group:
    def compose(self, g, h):
        return times(g, h)

    def act(self, g, x):
        return applied(g, x)

    def retract(self, g, v, h):
        return self.compose(g, self.exp(h.unsqueeze(-1) * v))

    def difference(self, g0, g1):
        return self.log(self.compose(self.inverse(g0), g1))

    def interpolate(self, g0, g1, t):
        d = self.difference(g0, g1)
        return self.retract(g0, d, t), d


class Rotations(Group):
    def inverse(self, g):
        return g.mT.contiguous()

    def contains(self, g):
        eye = torch.eye(g.shape[-1], dtype=g.dtype, device=g.device)
        det = det2(g) if len(eye) == 2 else dot(g[..., 0, :], cross(g[..., 1, :], g[..., 2, :]))
        return ((times(g, g.mT) - eye).abs().amax((-2, -1)) < 3e-4) & (det > 0)

    def distance(self, g0, g1):
        return length(self.difference(g0, g1))


class SO2(Rotations):
    def hat(self, v):
        zero = torch.zeros_like(v[..., 0])
        return matrix((zero, -v[..., 0]), (v[..., 0], zero))

    def vee(self, m):
        return (m[..., 1, :1] - m[..., 0, 1:]) / 2

    def exp(self, v):
        c, s = v[..., 0].cos(), v[..., 0].sin()
        return matrix((c, -s), (s, c))

    def log(self, g):
        return torch.atan2(g[..., 1, :1], g[..., 0, :1])

    def exp_volume(self, v):
        return 0 * v[..., 0] + 1

    def normalize(self, m):
        c, s = m[..., 0, 0] + m[..., 1, 1], m[..., 1, 0] - m[..., 0, 1]
        return matrix((c, -s), (s, c)) * (c * c + s * s).rsqrt()[..., None, None]


class SO3(Rotations):
    def hat(self, v):
        x, y, z = v.unbind(-1)
        zero = torch.zeros_like(x)
        return matrix((zero, -z, y), (z, zero, -x), (-y, x, zero))

    def vee(self, m):
        return vector(*(m[..., i, j] - m[..., j, i] for i, j in ((2, 1), (0, 2), (1, 0)))) / 2

    def exp_volume(self, v):
        return sinc(length(v) / 2).square()

    def to_6d(self, g):
        return g[..., :2, :].flatten(-2).clone()

    def normalize(self, m):
        import roma

        return roma.special_procrustes(m)


class SL2(Group):
    def hat(self, v):
        a, b, c = v.unbind(-1)
        return matrix((a, b), (c, -a))

    def vee(self, m):
        return vector((m[..., 0, 0] - m[..., 1, 1]) / 2, m[..., 0, 1], m[..., 1, 0])

    def _cos_sinc(self, v):
        q = v[..., 0].square() + v[..., 1] * v[..., 2]
        s = q.abs().clamp(min=1e-12).sqrt()
        return torch.where(q > 0, s.cosh(), s.cos()), torch.where(q > 0, s.sinh(), s.sin()) / s

    def exp(self, v):
        (a, b, c), (c0, c1) = v.unbind(-1), self._cos_sinc(v)
        return matrix((c0 + c1 * a, c1 * b), (c1 * c, c0 - c1 * a))

    def exp_volume(self, v):
        return self._cos_sinc(v)[1].square()

    def log(self, g):
        v, h = self.vee(g), (g[..., 0, 0] + g[..., 1, 1]) / 2
        q = v[..., 0].square() + v[..., 1] * v[..., 2]
        s = q.abs().clamp(min=1e-12).sqrt()
        return v * (torch.where(q > 0, s.asinh(), s.atan2(h)) / s).unsqueeze(-1)

    def log_up_to_sign(self, g):
        return self.log(torch.where(g[..., :1, :1] + g[..., 1:, 1:] < 0, -g, g))

    def inverse(self, g):
        return matrix((g[..., 1, 1], -g[..., 0, 1]), (-g[..., 1, 0], g[..., 0, 0]))

    def normalize(self, m):
        return m * det2(m).abs().rsqrt()[..., None, None]

    def contains(self, g):
        return (det2(g) - 1).abs() < 3e-4


class Rigid(Group):
    def __init__(self, rotations, n):
        self.rotations, self.n = rotations, n

    def _join(self, block, column, corner=1.0):
        top = torch.cat([block, column.unsqueeze(-1)], -1)
        bottom = top.new_tensor([0.0] * self.n + [corner])
        return torch.cat([top, bottom.expand_as(top[..., :1, :])], -2)

    def hat(self, v):
        return self._join(self.rotations.hat(v[..., self.n :]), v[..., : self.n], 0.0)

    def vee(self, m):
        return torch.cat([m[..., :-1, -1], self.rotations.vee(m[..., :-1, :-1])], -1)

    def inverse(self, g):
        back = g[..., :-1, :-1].mT
        return self._join(back, -applied(back, g[..., :-1, -1]))

    def act(self, g, x):
        return applied(g[..., :-1, :-1], x) + g[..., :-1, -1]

    def exp_volume(self, v):
        return sinc(length(v[..., self.n :]) / 2) ** (2 * self.n - 2)

    def normalize(self, m):
        return self._join(self.rotations.normalize(m[..., :-1, :-1]), m[..., :-1, -1])

    def contains(self, g):
        bottom = (g[..., -1, :-1].abs().amax(-1) < 3e-4) & ((g[..., -1, -1] - 1).abs() < 3e-4)
        return self.rotations.contains(g[..., :-1, :-1]) & bottom


class SE2(Rigid):
    def _turned(self, a, b, u):
        return vector(a * u[..., 0] - b * u[..., 1], b * u[..., 0] + a * u[..., 1])

    def exp(self, v):
        w = v[..., 2]
        shift = self._turned(sinc(w), w / 2 * sinc(w / 2).square(), v)
        return self._join(self.rotations.exp(v[..., 2:]), shift)

    def log(self, g):
        w = self.rotations.log(g)
        half = w[..., 0] / 2
        return torch.cat([self._turned(half.cos() / sinc(half), -half, g[..., :2, 2]), w], -1)


class Space:
    def retract(self, x, xi, h):
        return self.act(self.group.exp(h.unsqueeze(-1) * xi), x)


class Sphere(Space):
    def lift(self, p):
        x, y, z = p.unbind(-1)
        k = 1 / (1 + z)
        return matrix((1 - k * x * x, -k * x * y, x), (-k * x * y, 1 - k * y * y, y), (-x, -y, z))

    def project(self, g):
        return g[..., 2].contiguous()

    def act(self, g, x):
        return applied(g, x)

    def retract(self, x, xi, h):
        w = h.unsqueeze(-1) * xi
        angle, turned = length(w).unsqueeze(-1), cross(w, x)
        return x + sinc(angle) * turned + sinc(angle / 2).square() / 2 * cross(w, turned)

    def distance(self, x, y):
        return length(cross(x, y)).atan2(dot(x, y))

    def exp(self, x, v):
        v = v - x * dot(x, v).unsqueeze(-1)
        angle = length(v).unsqueeze(-1)
        return x * angle.cos() + v * sinc(angle)

    def log(self, x, y):
        return (y - x * dot(x, y).unsqueeze(-1)) / sinc(self.distance(x, y)).unsqueeze(-1)

    def normalize(self, x):
        return x / length(x).unsqueeze(-1)

    def contains(self, x):
        return (dot(x, x) - 1).abs() < 6e-4

    def velocity(self, x, xi):
        return cross(xi, x)

    def generator(self, x, v):
        return cross(x, v)


class HalfPlane(Space):
    group = SL2()

    def lift(self, p):
        r = p[..., 1].sqrt()
        return matrix((r, p[..., 0] / r), (torch.zeros_like(r), 1 / r))

    def project(self, g):
        return self.act(g, g.new_tensor([0.0, 1.0]))

    def act(self, g, p):
        (a, b, c, d), (x, y) = g.flatten(-2).unbind(-1), p.unbind(-1)
        size = (c * x + d).square() + (c * y).square()
        return vector(((a * x + b) * (c * x + d) + a * c * y * y) / size, y / size)

    def distance(self, p, q):
        return 2 * (length(p - q) / (2 * (p[..., 1] * q[..., 1]).sqrt())).asinh()

    def exp(self, p, v):
        u = v / p[..., 1:]
        r = length(u)
        height = p[..., 1] / (r.cosh() - u[..., 1] * r.sinh() / r)
        return vector(p[..., 0] + height * u[..., 0] * r.sinh() / r, height)

    def log(self, p, q):
        r, ratio = self.distance(p, q).clamp(min=1e-12), p[..., 1] / q[..., 1]
        step = vector((q[..., 0] - p[..., 0]) * ratio, p[..., 1] * (r.cosh() - ratio))
        return step * (r / r.sinh()).unsqueeze(-1)

    def contains(self, p):
        return (p[..., 1] > 0) & p.isfinite().all(-1)

    def velocity(self, p, xi):
        (x, y), (a, b, c) = p.unbind(-1), xi.unbind(-1)
        return vector(b + 2 * a * x - c * (x * x - y * y), 2 * y * (a - c * x))

    def generator(self, p, v):
        (x, y), (b, a) = p.unbind(-1), (v / (2 * p[..., 1:])).unbind(-1)
        return vector(a + x * b / y, y * b - x * (2 * a + x * b / y), b / y)


FAMILIES = {
    "so2": SO2(),
    "so3": SO3(),
    "sl2": SL2(),
    "se2": SE2(SO2(), 2),
    "se3": Rigid(SO3(), 3),
    "sphere": Sphere(),
    "half_plane": HalfPlane(),
}
