"""ATen's reductions and linear algebra, on NumPy arrays of traced scalars."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np

from liefm.formulas import elementary, elimination, reductions
from liefm.formulas.elementary import absolute, log, maximum, minimum, nonzero
from liefm.formulas.scalar import Real, sqrt, where
from liefm.fusion.elementwise import ELEMENTWISE, LOSSES

Array: TypeAlias = np.ndarray[Any, np.dtype[np.object_]]


def each(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function of each entry, with broadcasting."""

    def mapped(*args: Any, **options: Any) -> Any:
        arrays = [np.asarray(x, dtype=object) for x in args]
        return np.frompyfunc(lambda *x: function(*x, **options), len(args), 1)(*arrays)

    return mapped


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` takes a list of entries. The shape of PyTorch's own result restores `keepdim`."""

    def reduced(x: Array, dim: Any = None, keepdim: bool = False, **options: Any) -> Any:
        dims = [dim] if isinstance(dim, int) else dim
        dims = dims if dims and x.ndim else range(x.ndim)
        count = math.prod(x.shape[d] for d in dims)
        kept = math.prod(np.delete(x.shape, list(dims)).astype(int).tolist())
        rows = np.moveaxis(x, list(dims), range(-len(dims), 0)).reshape(kept, count)
        return np.array([function(list(row), **options) for row in rows], dtype=object)

    return reduced


def _along(function: Callable[[list[Real]], Sequence[Real]]) -> Callable[..., Any]:
    """`function` maps the entries along one dimension to as many."""
    return lambda x, dim, half_to_float=False: np.apply_along_axis(
        lambda row: np.array(function(list(row)), dtype=object), dim, np.atleast_1d(x)
    )


def _extreme(sign: float) -> Callable[..., Any]:
    def extreme(x: Array, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is None:
            return _reduction(lambda v: reduce(maximum if sign > 0 else minimum, v))(x)
        return tuple(_reduction(lambda v: reductions.best(v, sign))(x, dim).T)

    return extreme


def _batched(function: Callable[..., Any], signature: str) -> Callable[..., Any]:
    def on_arrays(*matrices: Array) -> Any:
        return np.array(function(*matrices), object)[()]

    return np.vectorize(on_arrays, [object], signature=signature)


_determinants = _batched(elimination.determinant, "(n,n)->()")
_solutions = _batched(elimination.solution, "(n,n),(n,k)->(n,k)")
_factors = _batched(elimination.cholesky, "(n,n)->(n,n)")


def _solve(a: Array, b: Array, left: bool = True, check_errors: bool = False) -> Array:
    if b.ndim == 1 or b.shape == a.shape[:-1]:
        return _solutions(a, b[..., None])
    return _solve_matrix(a, b, left)


def _solve_triangular(
    a: Array, b: Array, upper: bool, left: bool = True, unitriangular: bool = False
) -> Array:
    offset = int(unitriangular)
    below = np.tri(a.shape[-1], k=-offset).astype(object)
    triangle = a * (below.T if upper else below)
    return _solve_matrix(triangle + offset * np.eye(a.shape[-1], dtype=object), b, left)


def _solve_matrix(a: Array, b: Array, left: bool) -> Array:
    return _solutions(a, b) if left else _swapped(_solutions(_swapped(a), _swapped(b)))


def _swapped(x: Array) -> Array:
    return np.swapaxes(x, -1, -2)


def _cross(a: Array, b: Array, dim: int = -1) -> Array:
    def turned(x: Array, places: int) -> Array:
        return np.roll(x, -places, dim)

    return turned(a, 1) * turned(b, 2) - turned(a, 2) * turned(b, 1)


def _gather(x: Array, dim: int, index: Array, sparse_grad: bool = False) -> Array:
    """An index that depends on the input picks its entry by comparisons."""
    x = x[tuple(slice(None if d == dim % x.ndim else n) for d, n in enumerate(index.shape))]
    result: Any = math.nan
    for k in range(x.shape[dim]):
        pick = each(lambda i, a, b, k=k: where(elementary.equal(i, k), a, b))
        result = pick(index, np.take(x, [k], dim), result)
    return result


def _index_select(x: Array, dim: int, index: Array) -> Array:
    x = np.moveaxis(x, dim, -1)
    return np.moveaxis(_gather(x, -1, np.broadcast_to(index, (*x.shape[:-1], index.size))), -1, dim)


def _layer_norm(x: Array, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Array:
    rows = x.reshape(-1, math.prod(shape))
    scaled = [
        (v - sum(v) / len(v)) * (1.0 / sqrt(reductions.variance(list(v), 0) + eps)) for v in rows
    ]
    y = np.reshape(scaled, x.shape)
    return y * (1.0 if weight is None else weight) + (0.0 if bias is None else bias)


def _loss(function: Callable[..., Real]) -> Callable[..., Any]:
    def loss(x: Array, target: Array, reduction: int = 1, *args: Any) -> Any:
        losses = each(function)(x - target, *args)
        return np.sum(losses) / (x.size if reduction == 1 else 1) if reduction else losses

    return loss


def _added_product(x: Array, a: Array, b: Array, beta: float = 1.0, alpha: float = 1.0) -> Array:
    return beta * x + alpha * (a @ b)


# By ATen's names, with its arguments. An entry may give only the first of an op's results.
ARRAYS: dict[str, Callable[..., Any]] = {
    **{name: each(function) for name, function in ELEMENTWISE.items()},
    **{name: _loss(function) for name, function in LOSSES.items()},
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "vdot"), operator.matmul),
    **dict.fromkeys(("addmm", "addmv", "baddbmm"), _added_product),
    "sum": _reduction(sum),
    "mean": _reduction(lambda v: sum(v) / len(v)),
    "prod": _reduction(math.prod),
    "amax": _reduction(lambda v: reduce(maximum, v)),
    "amin": _reduction(lambda v: reduce(minimum, v)),
    "max": _extreme(1.0),
    "min": _extreme(-1.0),
    "argmax": _reduction(lambda v: reductions.best(v, 1.0)[1]),
    "argmin": _reduction(lambda v: reductions.best(v, -1.0)[1]),
    "any": _reduction(lambda v: sum(map(nonzero, v))),
    "all": _reduction(lambda v: math.prod(map(nonzero, v))),
    "var": lambda *args, keepdim=False, **options: _reduction(reductions.variance)(
        *args, **options
    ),
    "std": lambda *args, **options: each(elementary.norm_root)(ARRAYS["var"](*args, **options)),
    "aminmax": lambda x, **options: (ARRAYS["amin"](x, **options), ARRAYS["amax"](x, **options)),
    "nansum": _reduction(lambda v: sum(where(x <= x, x, 0.0) for x in v)),
    "count_nonzero": _reduction(lambda v: sum(map(nonzero, v))),
    "logsumexp": _reduction(reductions.logsumexp),
    "linalg_vector_norm": lambda x, order=2, *args: _reduction(reductions.norm)(
        x, *args, order=order
    ),
    "norm": lambda x, order=2, *args: _reduction(reductions.norm)(x, *args, order=order),
    "dist": lambda x, y, order=2: reductions.norm(list(np.ravel(x - y)), order),
    "cumsum": _along(lambda v: list(accumulate(v))),
    "cumprod": _along(lambda v: list(accumulate(v, operator.mul))),
    "_softmax": _along(reductions.softmax),
    "_log_softmax": _along(reductions.log_softmax),
    "native_layer_norm": _layer_norm,
    "glu": lambda x, dim=-1: each(lambda a, b: a * elementary.sigmoid(b))(*np.split(x, 2, dim)),
    "gather": _gather,
    "index_select": _index_select,
    "addr": lambda x, a, b, **weights: _added_product(x, a[:, None], b[None], **weights),
    "_cdist_forward": lambda x, y, order, mode: _reduction(reductions.norm)(
        x[..., None, :] - y[..., None, :, :], -1, order=order
    ),
    "trace": np.trace,
    "linalg_cross": _cross,
    "_linalg_det": _determinants,
    "_linalg_slogdet": lambda m: tuple(
        each(f)(_determinants(m)) for f in (elementary.sign, lambda d: log(absolute(d)))
    ),
    "linalg_inv_ex": lambda m, check_errors=False: _solutions(m, np.eye(m.shape[-1], dtype=object)),
    "_linalg_solve_ex": _solve,
    "linalg_solve_triangular": _solve_triangular,
    "linalg_cholesky_ex": lambda m, upper=False, check_errors=False: (
        _swapped(_factors(_swapped(m))) if upper else _factors(m)
    ),
}
