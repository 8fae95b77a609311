"""Laws with a known density on the spaces of any dimension. The tests and bench/spaces.py share them.

Each gives `sample(n)` in float64, and `log_prob(x)` against the space's measure. They use SciPy and
closed forms, and none of the space's own ops.
"""

import math

import numpy as np
import torch
from scipy import special, stats
from scipy.spatial.transform import Rotation

from liefm import SO, SPD, Grassmann, Hyperbolic, Sphere, Stiefel, so3


def _unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


class Law:
    def __init__(self, space):
        self.space, self.random = space, np.random.default_rng(0)

    def sample(self, n):
        return torch.from_numpy(self.random.permutation(self._sample(n)))

    def log_prob(self, x):
        return torch.from_numpy(self._log_prob(x.double().numpy()))

    def _rotation(self, n):
        return stats.special_ortho_group.rvs(n, random_state=self.random)


class FisherMixture(Law):
    """Von Mises-Fisher laws about random directions, with equal weights."""

    def __init__(self, n, concentrations):
        super().__init__(Sphere(n))
        centres = _unit(self.random.normal(size=(len(concentrations), n + 1)))
        self.parts = list(map(stats.vonmises_fisher, centres, concentrations))

    def _sample(self, n):
        counts = self.random.multinomial(n, [1 / len(self.parts)] * len(self.parts))
        return np.concatenate(
            [p.rvs(k, self.random) for p, k in zip(self.parts, counts, strict=True)]
        )

    def _log_prob(self, x):
        return special.logsumexp([p.logpdf(_unit(x)) for p in self.parts], 0, 1 / len(self.parts))


class WrappedNormal(Law):
    """A normal law with unlike widths, in the tangent space at a point 2 from the base point."""

    def __init__(self, n):
        super().__init__(Hyperbolic(n))
        self.widths, self.motion = np.geomspace(0.2, 1.0, n), np.eye(n + 1)
        self.motion[1:, 1:] = self._rotation(n)
        self.motion[:2] = [
            [math.cosh(2), math.sinh(2)],
            [math.sinh(2), math.cosh(2)],
        ] @ self.motion[:2]

    def _sample(self, n):
        v = self.widths * self.random.normal(size=(n, len(self.widths)))
        r = np.linalg.norm(v, axis=1, keepdims=True)
        return np.concatenate([np.cosh(r), np.sinh(r) / r * v], 1) @ self.motion.T

    def _log_prob(self, x):
        position = (x @ np.linalg.inv(self.motion).T)[:, 1:]
        sinh = np.linalg.norm(position, axis=1, keepdims=True)
        shrink = np.arcsinh(sinh) / sinh
        normal = stats.norm.logpdf(shrink * position, scale=self.widths).sum(1)
        return normal + (len(self.widths) - 1) * np.log(shrink[:, 0])


def _log_fisher_total(size, kappa):
    """Of `exp(kappa x_1)` over the unit vectors in R^size."""
    order = size / 2 - 1
    return (
        size / 2 * math.log(2 * math.pi)
        + np.log(special.ive(order, kappa))
        + kappa
        - order * np.log(kappa)
    )


class MatrixFisher(Law):
    """Proportional to `exp(tr(F^T x))`. Each column is proposed from a von Mises-Fisher law across
    those before it, as Hoff does. The proposals' weights decide which to keep, and give the total."""

    def __init__(self, space, concentrations):
        super().__init__(space)
        self.matrix = self._rotation(space.shape[0])[:, : space.shape[1]] * concentrations
        log_weights = self._proposals(100_000)[1]
        self.log_total = self._log_bound() + special.logsumexp(log_weights, b=1 / len(log_weights))

    def _cosines(self, size, kappa):
        """Wood's rejection sampler."""
        m, found = size - 1, np.full(len(kappa), np.nan)
        b = m / (2 * kappa + np.sqrt(4 * kappa**2 + m**2))
        mode = (1 - b) / (1 + b)
        while np.isnan(found).any():
            z = self.random.beta(m / 2, m / 2, len(b))
            w = (1 - (1 + b) * z) / (1 - (1 - b) * z)
            score = kappa * (w - mode) + m * np.log((1 - mode * w) / (1 - mode**2))
            found = np.where(
                np.isnan(found) & (score > np.log(self.random.random(len(b)))), w, found
            )
        return found[:, None]

    def _log_bounds(self):
        n, kappas = len(self.matrix), np.linalg.norm(self.matrix, axis=0)
        return [_log_fisher_total(n - j, k) if j < n - 1 else k for j, k in enumerate(kappas)]

    def _log_bound(self):
        return sum(self._log_bounds())

    def _proposals(self, count):
        n = len(self.matrix)
        x, log_weights = np.zeros((count, n, 0)), -self._log_bound()
        for j, f in enumerate(self.matrix.T):
            pull, other = (
                v - np.einsum("bij,bkj,bk->bi", x, x, v, optimize=True)
                for v in (np.tile(f, (count, 1)), self.random.normal(size=(count, n)))
            )
            kappa, axis = np.linalg.norm(pull, axis=1), _unit(pull)
            if j == n - 1:  # a rotation's last column is fixed by the others
                column = axis * np.linalg.det(np.dstack([x, axis]))[:, None]
                log_weights = log_weights + column @ f
            else:
                w, other = (
                    self._cosines(n - j, kappa),
                    other - axis * (axis * other).sum(1)[:, None],
                )
                column = w * axis + np.sqrt(1 - w * w) * _unit(other)
                log_weights = log_weights + _log_fisher_total(n - j, kappa)
            x = np.dstack([x, column])
        return x, log_weights

    def _sample(self, n):
        kept = np.zeros((0, *self.space.shape))
        while len(kept) < n:
            x, log_weights = self._proposals(2 * n)
            kept = np.concatenate([kept, x[np.log(self.random.random(len(x))) < log_weights]])
        return kept[:n]

    def _log_prob(self, x):
        return (x * self.matrix).sum((1, 2)) - self.log_total


class AngularGaussian(Law):
    """The span of k normal vectors with unlike widths, each given in a random basis."""

    def __init__(self, n, k):
        super().__init__(Grassmann(n, k))
        self.root = self._rotation(n) * np.geomspace(0.1, 1.0, n)

    def _sample(self, n):
        k = self.space.shape[1]
        x = np.linalg.qr(self.root @ self.random.normal(size=(n, *self.space.shape))).Q
        return x @ np.linalg.qr(self.random.normal(size=(n, k, k))).Q

    def _log_prob(self, x):
        (n, k), y = self.space.shape, np.linalg.solve(self.root, x)
        gram = np.linalg.slogdet(y.transpose(0, 2, 1) @ y)[1]
        return -k * np.linalg.slogdet(self.root)[1] - n / 2 * gram - self.space.log_volume


class Wishart(Law):
    def __init__(self, n, degrees):
        super().__init__(SPD(n))
        root = self._rotation(n) * np.geomspace(0.3, 3.0, n)
        self.law = stats.wishart(degrees, root @ root.T)

    def _sample(self, n):
        return self.law.rvs(n, self.random)

    def _log_prob(self, x):
        n = self.space.shape[0]
        measure = n * (n - 1) / 4 * math.log(2) - (n + 1) / 2 * np.linalg.slogdet(x)[1]
        return self.law.logpdf(x.transpose(1, 2, 0)) - measure


class CubicTexture(Law):
    """Rolled copper: the cube, Goss, brass and copper components as de la Vallée Poussin kernels
    whose half width is 10 degrees, with a fifth uniform. Each point is a random representative."""

    SHARPNESS = math.log(0.5) / (2 * math.log(math.cos(math.radians(5))))
    BUNGE_ANGLES = ((0, 0, 0), (0, 45, 0), (35, 45, 0), (90, 35, 45))

    def __init__(self):
        super().__init__(so3.modulo("O"))
        self.symmetries = Rotation.create_group("O")
        self.centres = Rotation.from_euler("ZXZ", self.BUNGE_ANGLES, degrees=True)

    def _sample(self, n):
        part = self.random.integers(5, size=n)
        squares = self.random.beta(np.where(part < 4, self.SHARPNESS, 0) + 0.5, 1.5)[:, None]
        axes = np.sqrt(1 - squares) * _unit(self.random.normal(size=(n, 3)))
        turns = Rotation.from_quat(np.hstack([axes, np.sqrt(squares)]))
        return (
            self.centres[part % 4] * turns * self.symmetries[self.random.integers(24, size=n)]
        ).as_matrix()

    def _log_prob(self, x):
        peaks = self.centres.as_matrix()[:, None] @ self.symmetries.as_matrix()
        squares = ((1 + np.einsum("bij,csij->bcs", x, peaks)) / 4).clip(0)
        peak = special.beta(1.5, 0.5) / special.beta(1.5, self.SHARPNESS + 0.5)
        return np.log(
            (0.2 + 0.8 * peak * (squares**self.SHARPNESS).mean((1, 2))) / (math.pi**2 / 3)
        )


LAWS = {
    "S15": lambda: FisherMixture(15, (30, 60, 120)),
    "S63": lambda: FisherMixture(63, (100, 200, 400)),
    "H8": lambda: WrappedNormal(8),
    "SO5": lambda: MatrixFisher(SO(5), (12, 8, 5, 3, 1)),
    "Stiefel": lambda: MatrixFisher(Stiefel(8, 3), (25, 12, 5)),
    "Grassmann": lambda: AngularGaussian(6, 2),
    "SPD3": lambda: Wishart(3, 6),
    "SPD8": lambda: Wishart(8, 16),
    "cubic": CubicTexture,
}
