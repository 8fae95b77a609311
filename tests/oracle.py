"""The ops again, from their definitions, in 40-digit mpmath. Nothing here comes from liefm."""

import mpmath as mp
import numpy as np
import torch
from precise import expm, logm
from scipy.spatial.transform import Rotation

mp.mp.dps = 40
STEP = mp.mpf(10) ** -14


def _unit(n, *entries):
    m = mp.zeros(n)
    for i, j, value in entries:
        m[i, j] = value
    return m


def _turns(n):
    return [_unit(n, (i, j, 1), (j, i, -1)) for i, j in ((2, 1), (0, 2), (1, 0))]


BASES = {
    "so2": [_unit(2, (1, 0, 1), (0, 1, -1))],
    "so3": _turns(3),
    "sl2": [_unit(2, (0, 0, 1), (1, 1, -1)), _unit(2, (0, 1, 1)), _unit(2, (1, 0, 1))],
    "se2": [_unit(3, (0, 2, 1)), _unit(3, (1, 2, 1)), _turns(3)[2]],
    "se3": [*(_unit(4, (i, 3, 1)) for i in range(3)), *_turns(4)],
}
BASES["sim3"] = [*BASES["se3"], mp.diag([1, 1, 1, 0])]


def sequence_named(code):
    """A sequence of Euler angles, from the number that stands for it in a kernel."""
    first, bits = divmod(int(code), 8)
    second = (first + 1 + bits // 4) % 3
    axes = [first, second, first if bits & 2 else 3 - first - second]
    return "".join("XYZ"[i] for i in axes[::-1]) if bits & 1 else "".join("xyz"[i] for i in axes)


def from_tensor(x):
    return mp.matrix(x.tolist()) if x.dim() else mp.mpf(x.item())


def to_tensor(x):
    if not isinstance(x, mp.matrix):
        return torch.tensor(float(mp.re(x)), dtype=torch.float64)
    return torch.from_numpy(np.array(x.apply(mp.re).tolist(), dtype=float)).squeeze(1)


def inner(a, b):
    return mp.fsum(x * y for x, y in zip(a, b, strict=True))


class Group:
    def __init__(self, name):
        self.basis, self.rigid = BASES[name], name.startswith(("se", "sim"))

    def hat(self, v):
        return sum((x * e for x, e in zip(v, self.basis, strict=True)), 0 * self.basis[0])

    def vee(self, m):
        return mp.matrix([inner(e, m) / inner(e, e) for e in self.basis])

    def exp(self, v):
        return expm(self.hat(v))

    def log(self, g):
        return self.vee(logm(g))

    def log_up_to_sign(self, g):
        return self.log(g if g[0, 0] + g[1, 1] >= 0 else -g)

    def exp_derivatives(self, v):
        """d exp(v) / dv_i for each i, as the corner of a block matrix's exponential."""
        n, derivatives = self.basis[0].rows, []
        for e in self.basis:
            block = mp.zeros(2 * n)
            block[:n, :n] = block[n:, n:] = self.hat(v)
            block[:n, n:] = e
            derivatives.append(expm(block)[:n, n:])
        return derivatives

    def body_jacobian(self, v, derivatives=None):
        back = self.exp(-v)
        return mp.matrix(
            [list(self.vee(back * d)) for d in derivatives or self.exp_derivatives(v)]
        ).T

    def exp_volume(self, v):
        return abs(mp.det(self.body_jacobian(v)))

    def exp_jacobian(self, v, side):
        return self.body_jacobian(side * v)

    def log_jacobian(self, v, side):
        return self.body_jacobian(side * v) ** -1

    def adjoint(self, g):
        return mp.matrix([list(self.vee(g * e * g**-1)) for e in self.basis]).T

    def parallel_transport(self, g0, g1, v):
        half = self.exp(self.difference(g0, g1) / 2)
        return self.vee(half**-1 * self.hat(v) * half)

    def from_parts(self, r, t):
        g = mp.eye(r.rows + 1)
        g[: r.rows, : r.rows], g[: r.rows, r.rows] = r, t
        return g

    def to_parts(self, g):
        n = g.rows - 1
        return g[:n, :n], g[:n, n]

    def from_angles(self, angles, code):
        g = mp.eye(3)
        for angle, axis in zip(angles, sequence_named(code), strict=True):
            turn = expm(angle * self.basis["xyz".index(axis.lower())])
            g = g * turn if axis.isupper() else turn * g
        return g

    def to_angles(self, g, code):
        """SciPy's angles, refined by Newton's method."""
        g = self.normalize(g)
        start = Rotation.from_matrix(to_tensor(g).numpy()).as_euler(sequence_named(code))

        def miss(*angles):
            return list(self.vee(g.T * self.from_angles(angles, code)))

        return mp.findroot(miss, start.tolist(), tol=1e-30)

    def inverse(self, g):
        return g**-1

    def compose(self, g, h):
        return g * h

    accumulate = compose

    def act(self, g, x):
        return (g * mp.matrix([*x, 1]))[: len(x), 0] if self.rigid else g * x

    def retract(self, g, v, h):
        return g * self.exp(h * v)

    def difference(self, g0, g1):
        return self.log(g0**-1 * g1)

    def interpolate(self, g0, g1, t):
        d = self.difference(g0, g1)
        return self.retract(g0, d, t), d

    connect = interpolate  # they differ only near trace -2

    def distance(self, g0, g1):
        return mp.norm(self.difference(g0, g1))

    def normalize(self, m):
        if self.basis is BASES["sl2"]:
            return m / mp.sqrt(mp.det(m))
        n, g = m.rows - self.rigid, mp.eye(m.rows)
        u, _, vh = mp.svd_r(m[:n, :n])
        g[:n, :n] = u * mp.diag([*[1] * (n - 1), mp.det(u * vh)]) * vh
        if self.basis is BASES["sim3"]:
            g[:n, :n] *= inner(g[:n, :n], m[:n, :n]) / n
        if self.rigid:
            g[:n, n] = m[:n, n]
        return g

    def from_wxyz(self, q):
        axis = q[1:, 0]
        return self.exp(axis / mp.norm(axis) * 2 * mp.atan2(mp.norm(axis), q[0]))

    def from_xyzw(self, q):
        return self.from_wxyz(mp.matrix([q[3], *q[:3, 0]]))

    def to_wxyz(self, g):
        v = self.log(g)
        return mp.matrix([mp.cos(mp.norm(v) / 2), *(v * mp.sinc(mp.norm(v) / 2) / 2)])

    def to_xyzw(self, g):
        w, x, y, z = self.to_wxyz(g)
        return mp.matrix([x, y, z, w])

    def from_6d(self, x):
        a = x[:3, 0] / mp.norm(x[:3, 0])
        b = x[3:, 0] - inner(a, x[3:, 0]) * a
        return mp.matrix([list(row) for row in (a, b / mp.norm(b), self.hat(a) * b / mp.norm(b))])

    def to_6d(self, g):
        return mp.matrix(list(g)[:6])


class InQuaternions:
    """The ops of a matrix group, on elements whose rotation is a quaternion."""

    def __init__(self, group, order):
        self.group, self.order, self.turns = group, order, Group("so3")

    def to_matrix(self, g):
        numbers = list(g)
        r = self.turns.from_wxyz(mp.matrix([numbers[-4:][self.order.index(c)] for c in "wxyz"]))
        return r if len(g) == 4 else self.group.from_parts(r, g[:3, 0])

    def from_matrix(self, m):
        q = self.turns.to_wxyz(m[:3, :3])
        shift = list(m[:3, 3]) if m.rows == 4 else []
        return mp.matrix([*shift, *(q["wxyz".index(c)] for c in self.order)])

    def normalize(self, m):
        return mp.matrix([*list(m)[:-4], *(x / mp.norm(list(m)[-4:]) for x in list(m)[-4:])])

    def __getattr__(self, op):
        def is_element(x):
            return isinstance(x, mp.matrix) and len(x) in (4, 7)

        def converted(y):
            is_matrix = isinstance(y, mp.matrix) and y.cols > 1
            return self.from_matrix(y) if is_matrix and op != "adjoint" else y

        def call(*operands):
            y = getattr(self.group, op)(
                *(self.to_matrix(x) if is_element(x) else x for x in operands)
            )
            return tuple(map(converted, y)) if isinstance(y, tuple) else converted(y)

        return call


class Space:
    def parallel_transport(self, x, y, v):
        """The derivative of the motion whose path is the geodesic."""
        g, v = (
            self.group.exp(self.generator(x, self.log(x, y))),
            self.velocity(x, self.generator(x, v)),
        )
        return (self.act(g, x + STEP * v) - self.act(g, x - STEP * v)) / (2 * STEP)

    def project(self, g):
        return self.act(g, self.base)

    def retract(self, x, xi, h):
        return self.act(self.group.exp(h * xi), x)

    def velocity(self, x, xi):
        return (self.retract(x, xi, STEP) - self.retract(x, xi, -STEP)) / (2 * STEP)

    def exp(self, x, v):
        return self.retract(x, self.generator(x, v), 1)


class Sphere(Space):
    group, base = Group("so3"), mp.matrix([0, 0, 1])

    def act(self, g, x):
        return g * x

    def normalize(self, x):
        return x / mp.norm(x)

    def generator(self, x, v):
        return self.group.hat(x) * v

    def distance(self, x, y):
        return mp.acos(inner(self.normalize(x), self.normalize(y)))

    def log(self, x, y):
        return self.normalize(y - inner(x, y) / inner(x, x) * x) * self.distance(x, y)

    def lift(self, x):
        return self.group.exp(self.generator(self.base, self.log(self.base, x)))


class HalfPlane(Space):
    group, base = Group("sl2"), mp.matrix([0, 1])

    def act(self, g, x):
        z = (g[0, 0] * mp.mpc(*x) + g[0, 1]) / (g[1, 0] * mp.mpc(*x) + g[1, 1])
        return mp.matrix([z.real, z.imag])

    def lift(self, x):
        return mp.matrix([[x[1], x[0]], [0, 1]]) / mp.sqrt(x[1])

    def generator(self, x, v):
        symmetric = mp.matrix([[v[1], v[0]], [v[0], -v[1]]]) / (2 * x[1])
        return self.group.vee(self.lift(x) * symmetric * self.lift(x) ** -1)

    def distance(self, x, y):
        return mp.acosh(1 + mp.norm(x - y) ** 2 / (2 * x[1] * y[1]))

    def log(self, x, y):
        g = self.lift(x) ** -1 * self.lift(y)
        a, b, _ = self.group.log(g * g.T)
        return x[1] * mp.matrix([b, a])


FAMILIES = {name: Group(name) for name in BASES} | {"sphere": Sphere(), "half_plane": HalfPlane()}
FAMILIES |= {
    f"{name}_{order}": InQuaternions(Group(name), order)
    for name in ("so3", "se3")
    for order in ("xyzw", "wxyz")
}


def evaluate(name, inputs):
    """An op's outputs as float64 tensors, for inputs with one batch dimension."""
    family, op = name.split(".")
    rows = [
        getattr(FAMILIES[family], op)(*map(from_tensor, row)) for row in zip(*inputs, strict=True)
    ]
    columns = zip(*(row if isinstance(row, tuple) else (row,) for row in rows), strict=True)
    return [torch.stack([to_tensor(x) for x in column]) for column in columns]
