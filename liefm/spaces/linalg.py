"""Functions of matrices whose derivatives stay finite at repeated eigenvalues.

Autograd through a decomposition divides by the gaps between eigenvalues. So here a decomposition
gives the value alone. The derivative comes from the equation that defines the function: each Newton
step on it, which changes no value, makes one more order exact. There are two steps.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from liefm.formulas import svd as jacobi
from liefm.fusion import fuse
from liefm.spaces.scalars import angle_over_sine, as_op, cos_and_sinc, required
from liefm.spaces.watching import needs_derivative, plus_second_order

# A kernel is straight-line code, and beyond these sizes it takes too long to compile.
LARGEST_FUSED_SVD, LARGEST_FUSED_EXP, LONGEST_FUSED_VECTOR = jacobi.LARGEST, 6, 64
_HALVINGS = 9  # a fused exponential then takes eigenvalues up to about 200
_SVDS = {
    n: as_op(f"svd{n}", jacobi.svd, [(n, n)], [(n, n), (n,), (n, n)])
    for n in range(1, LARGEST_FUSED_SVD + 1)
}


def eye(like: Tensor, n: int | None = None) -> Tensor:
    return torch.eye(like.shape[-1] if n is None else n, dtype=like.dtype, device=like.device)


def symmetric_part(m: Tensor) -> Tensor:
    return 0.5 * (m + m.mT)


def skew_part(m: Tensor) -> Tensor:
    return 0.5 * (m - m.mT)


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Of vectors, as (..., 1)."""
    return (a * b).sum(-1, keepdim=True)


def squared_length(x: Tensor) -> Tensor:
    """`dot(x, x)`. A norm needs no temporary, but has no second derivative at 0."""
    if x.shape[-1] <= LONGEST_FUSED_VECTOR or needs_derivative(x):
        return dot(x, x)
    return torch.linalg.vector_norm(x, dim=-1, keepdim=True).square()


def combined(a: Tensor, x: Tensor, b: Tensor, y: Tensor) -> Tensor:
    """`a x + b y` with no temporary, for a (..., 1) that has the whole batch shape."""
    return (a * x).addcmul_(b, y)


def _planes(n: int, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The row, the column and the sign of each coordinate, as `so2` and `so3` have them."""
    i, j = torch.triu_indices(n, n, 1, device=like.device).flip(-1)
    return i, j, (1 - (i + j) % 2 * 2).to(like.dtype)


def to_skew(v: Tensor, n: int) -> Tensor:
    """(..., n (n - 1) / 2) -> (..., n, n), antisymmetric."""
    (i, j, sign), upper = _planes(n, v), v.new_zeros(*v.shape[:-1], n, n)
    upper[..., i, j] = sign * v
    return upper - upper.mT


def from_skew(m: Tensor) -> Tensor:
    """The coordinates of m's antisymmetric part."""
    i, j, sign = _planes(m.shape[-1], m)
    return 0.5 * sign * (m[..., i, j] - m[..., j, i])


def polynomial(m: Tensor, coefficients: Sequence[float]) -> Tensor:
    """With the constant first. Horner's rule in the cube saves two thirds of the products."""
    powers = [eye(m), m, m @ m]
    cube, total = powers[2] @ m, None
    for start in reversed(range(0, len(coefficients), 3)):
        terms = [c * x for c, x in zip(coefficients[start : start + 3], powers, strict=False)]
        total = sum(terms[1:], terms[0] if total is None else terms[0] + total @ cube)
    assert total is not None
    return total


def _small_expm(m: Tensor) -> Tensor:
    """Scaling and squaring. The identity is left out until the end, or it would swamp the rest."""
    small, degree = m / 2**_HALVINGS, 14 if m.dtype == torch.float64 else 8
    excess = polynomial(small, [0.0, *(1 / math.factorial(k) for k in range(1, degree + 1))])
    for _ in range(_HALVINGS):
        excess = 2 * excess + excess @ excess
    return required((small @ small).square().sum() < 0.5**4, eye(m) + excess)


_EXPMS = {n: fuse((n, n))(_small_expm) for n in range(1, LARGEST_FUSED_EXP + 1)}


def expm(m: Tensor) -> Tensor:
    n = m.shape[-1]
    return _EXPMS[n](m) if n in _EXPMS else torch.linalg.matrix_exp(m.contiguous())


def orthogonality_defect(x: Tensor) -> Tensor:
    """How far the columns of (..., n, k) are from orthonormal."""
    return 0.5 * (x.mT @ x - eye(x)).abs().amax((-2, -1))


def orthonormal_columns(m: Tensor) -> Tensor:
    """The Q of `m = Q R` where R's diagonal is not negative. For normal entries it is uniform."""
    q, r = torch.linalg.qr(m)
    return q.where(r.diagonal(0, -2, -1).unsqueeze(-2) >= 0, -q)


def has_fused_svd(rows: int, columns: int) -> bool:
    return columns <= LARGEST_FUSED_SVD and rows * columns <= LONGEST_FUSED_VECTOR


def _gram_schmidt(m: Tensor) -> Tensor:
    """Each column is cleared twice, which leaves it orthogonal to rounding."""
    columns: list[Tensor] = []
    for column in m.unbind(-1):
        for done in columns * 2:
            column = column - dot(done, column) * done
        columns.append(column * dot(column, column).rsqrt())
    return torch.stack(columns, -1)


def _wide_gram(m: Tensor) -> Tensor:
    """Its eigenvalues come faster than an SVD of m, and in float64 as accurately as one in float32."""
    wide = m.detach().double().nan_to_num(0.0, 0.0, 0.0)
    return wide @ wide.mT


def svd(m: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """U, descending s and V, with no derivative. m is (..., n, k) with n >= k, and U has its shape."""
    m, (n, k) = m.detach(), m.shape[-2:]
    if not has_fused_svd(n, k) and n > k and m.dtype == torch.float32:
        squares, v = torch.linalg.eigh(_wide_gram(m.mT))
        s, v = squares.flip(-1).sqrt(), v.flip(-1)
        return (m.double() @ (v / s.unsqueeze(-2))).float(), s.float(), v.float()
    if not has_fused_svd(n, k):
        finite = m.sum((-2, -1), keepdim=True).isfinite()  # LAPACK would raise for the whole batch
        u, s, vh = torch.linalg.svd(m.where(finite, 0.0), full_matrices=False)
        return u.where(finite, math.nan), s, vh.mT
    if n == k:
        return _SVDS[k](m)
    basis = _gram_schmidt(m)
    u, s, v = _SVDS[k](basis.mT @ m)
    return basis @ u, s, v


def _change(x: Tensor) -> Tensor:
    """0, with the derivatives of x."""
    return x - x.detach()


def _pairs(s: Tensor) -> tuple[Tensor, Tensor]:
    return s.unsqueeze(-1), s.unsqueeze(-2)


def polar(m: Tensor, rotation: bool = False) -> Tensor:
    """The nearest matrix with orthonormal columns, or the nearest `rotation` to a square one.

    Along a direction in which it is not unique, its derivative is 0.
    """
    u, s, v = svd(m)
    if rotation:
        last = torch.linalg.det(u @ v.mT).sign().unsqueeze(-1)
        signs = torch.cat([torch.ones_like(s[..., 1:]), last], -1)
        u, s = u * signs.unsqueeze(-2), s * signs
    q = u @ v.mT
    if not needs_derivative(m):
        return q
    sums = torch.add(*_pairs(s))
    gains = (1 / sums).where(sums > 4 * torch.finfo(s.dtype).eps * s[..., :1, None], 0.0)

    def step(miss: Tensor) -> Tensor:
        inside = u.mT @ (miss := _change(miss) @ v)
        turn = u @ ((inside - inside.mT) * gains)
        if u.shape[-2] > u.shape[-1]:
            turn = turn + (miss - u @ inside) / s.unsqueeze(-2)
        return turn @ v.mT

    def second_step(q: Tensor, m: Tensor) -> Tensor:
        shrink = -0.5 * q @ _change(q.mT @ q)
        q = q + shrink
        return shrink + step(m - q @ symmetric_part(q.mT @ m))

    return plus_second_order(q + step(m), second_step, m)


def gram_log(m: Tensor) -> tuple[Tensor, Tensor]:
    """U and a diagonal Y with `log(m m^T) = U Y U^T`. Only Y has a derivative, which is full."""
    if has_fused_svd(*m.shape[-2:]):
        u, s, _ = svd(m)
    else:
        squares, u = torch.linalg.eigh(_wide_gram(m))
        u, s = u.to(m.dtype), squares.sqrt().to(m.dtype)
    logs = 2 * s.log()
    y = torch.diag_embed(logs)
    if not needs_derivative(m):
        return u, y
    middle = logs.mean(-1)[..., None, None]
    (a, b), root = _pairs(logs), u.mT @ m * (-0.5 * middle).exp()
    slopes = (0.5 * (a + b) - middle).exp() * cos_and_sinc(-0.25 * (a - b).square())[1]
    gram = root @ root.mT

    def second_step(y: Tensor, gram: Tensor) -> Tensor:
        return _change(gram - expm(y - middle * eye(y))) / slopes

    return u, plus_second_order(y + _change(gram) / slopes, second_step, gram)


def gram_log_norm(m: Tensor) -> Tensor:
    """The Frobenius norm of `log(m m^T)`."""
    if has_fused_svd(*m.shape[-2:]) or needs_derivative(m):
        return torch.linalg.vector_norm(gram_log(m)[1], dim=(-2, -1))
    return torch.linalg.eigvalsh(_wide_gram(m)).log().norm(dim=-1).to(m.dtype)


def _half_turn_pairs(like: Tensor) -> Tensor:
    """The quarter turn in each of the planes that axes form in twos, counted from the last."""
    n, turns = like.shape[-1], torch.zeros(like.shape[-2:], dtype=like.dtype, device=like.device)
    first = torch.arange(n % 2, n, 2, device=like.device)
    turns[first + 1, first] = 1.0
    return turns - turns.mT


def _log_in_planes(g: Tensor, s: Tensor) -> Tensor:
    """The logarithm of a rotation in the axes of `I + g`, whose singular values s are
    `2 cos(angle / 2)`. They tell angles apart near a half turn, where g's own eigenvalues do not."""
    sines, quarters = skew_part(g), _half_turn_pairs(g)
    # This near a half turn, rounding hides which axes share a plane, and any pairing is as good.
    gaps = torch.maximum(*_pairs(s))
    halves = quarters.where(gaps < torch.finfo(s.dtype).eps ** 0.5, 0.0)
    is_half = halves.abs().sum(-1) > 0
    ratios = angle_over_sine(0.5 * s.square() - 1, sines.square().sum(-1).where(~is_half, 1.0))
    halves = halves.where(halves * sines >= 0, -halves) * (math.pi - gaps)
    return sines * torch.minimum(*_pairs(ratios.where(~is_half, 0.0))) + halves


def _log_derivative(y: Tensor) -> Callable[[Tensor], Tensor]:
    """`d -> log(exp(y) exp(d)) - y` to first order, for y in axes that lie in its planes.

    It is `(w / 2) cot(w / 2) + ad / 2`. Between two planes, w is the difference of their angles
    for the part of d that commutes with their quarter turns, and the sum for the rest.
    """
    eps = torch.finfo(y.dtype).eps
    a, b = _pairs(y.square().sum(-1).sqrt())
    quarter = y / torch.maximum(a, b).clamp(min=eps)
    gains = []
    for w in (a - b, a + b):
        cos, sinc = cos_and_sinc(0.25 * w.square())
        gains.append(0.5 * cos / sinc.clamp(min=eps**0.5))

    def derivative(d: Tensor) -> Tensor:
        turned = quarter @ d @ quarter
        return gains[0] * (d - turned) + gains[1] * (d + turned) + skew_part(y @ d)

    return derivative


def rotation_log(g: Tensor) -> Tensor:
    """The antisymmetric logarithm whose angles are at most a half turn."""
    g = 1.5 * g - 0.5 * g @ (g.mT @ g)  # so that a step off the group changes nothing
    _, s, v = svd(eye(g) + g)
    g = v.mT @ g @ v
    y = _log_in_planes(g.detach(), s)
    if needs_derivative(g):
        derivative = _log_derivative(y)
        y = y + derivative(_change(skew_part(g.detach().mT @ g)))
        y = plus_second_order(y, lambda y, g: derivative(_change(skew_part(expm(-y) @ g))), g)
    return v @ y @ v.mT
