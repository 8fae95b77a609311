"""`vmap`'s mapped dimension becomes one more batch dimension, so that it keeps the kernel."""

from collections.abc import Callable, Sequence

from torch import Tensor

from liefm.codegen.program import Pass
from liefm.kernels import launch, private
from liefm.kernels.launch import Results

Dispatch = Callable[[Pass, Sequence[Tensor]], Results]


def _belongs_last(size: int, rank: int, tensors: Sequence[Tensor]) -> bool:
    """Whether the mapped dimension, now first, makes the better innermost one.

    `vmap(jacrev(f))` crosses a few basis vectors with many elements, and kernels want long rows.
    """
    if rank == 0 or not all(type(n) is int for x in tensors for n in (size, *x.shape)):
        return False
    return size > max(x.shape[rank] for x in tensors) and all(
        x.shape[0] == 1 or x.shape[rank] == 1 or not 0 < x.stride(rank) < x.stride(0)
        for x in tensors
    )


def mapped(
    dispatch: Dispatch, step: Pass, size: int, dims: Sequence[int | None], tensors: Sequence[Tensor]
) -> Results:
    """The results, with the mapped dimension first."""
    moved = [x[None] if d is None else x.movedim(d, 0) for x, d in zip(tensors, dims, strict=True)]
    if step.backward:  # each mapped row has a gradient of its own
        for i in (i for i, want in enumerate(step.wanted) if want):
            moved[i] = moved[i].expand(size, *moved[i].shape[1:])
    ranks = [x.dim() - 1 - len(shape) for x, shape in zip(moved, step.inputs, strict=True)]
    rank = max(ranks)
    aligned = [x[(slice(None), *[None] * (rank - r))] for x, r in zip(moved, ranks, strict=True)]
    place = rank if min(ranks) >= 0 and _belongs_last(size, rank, aligned) else 0
    results = dispatch(step, [x.movedim(0, place) for x in aligned])
    results = [None if y is None else y.movedim(place, 0) for y in results]
    if step.backward:
        return [
            None if y is None else y.view(x.shape) for y, x in zip(results, moved, strict=False)
        ]
    return results


def mapped_by_autograd(dispatch: Dispatch, step: Pass, tensors: Sequence[Tensor]) -> Results:
    """The older vmap, behind `is_grads_batched` and `jacobian(vectorize=True)`."""
    remove, add = private.remove_batch_dim, private.add_batch_dim
    # A tensor that is not mapped at the level asked for gets a dimension of the size given.
    if not (remove and add) or any(len(remove(x, 2, 0, 0)) for x in tensors):
        return launch.plainly(step, tensors)
    opened = [remove(x, 1, 0, 0) for x in tensors]
    if not (size := max(map(len, opened))):
        return launch.plainly(step, tensors)
    given = [y if len(y) else x for x, y in zip(tensors, opened, strict=True)]
    results = mapped(dispatch, step, size, [0 if len(y) else None for y in opened], given)
    return [None if y is None else add(y, 0, 1) for y in results]
