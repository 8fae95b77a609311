"""Interpolates a hash grid, by a kernel where one can run and otherwise in plain PyTorch."""

from typing import Any

import torch
from torch import Tensor

from liefm.kernels import backend, extension, memory
from liefm.nn.dense import uses_triton
from liefm.nn.grid import native

SLOTS, CHANNELS = 4, 4  # levels read at one time, and numbers in a table's row
FARTHEST = 2.0**22  # in cells: a float32 has no fraction much further out
PRIMES = (2654435761, 805459861, 3674653429)  # hash the second and third axes, and the level


def plain_lookup(x: Tensor, levels: Tensor, axes: Tensor, table: Tensor) -> Tensor:
    """`lookup`, for any device, dtype, compiler or order of derivative."""
    levels = levels.long().clamp(0, len(axes) - 1)
    own = axes[levels]
    # A sum of products, as autocast and tf32 would round a matrix product.
    places = (x[:, None, :, None] * own[:, :, :-1]).sum(2) + own[:, :, -1]
    places = places.clamp(-FARTHEST, FARTHEST)
    corner = places.detach().floor()
    fractions = (places - corner).unsqueeze(-1)
    shares = (fractions * fractions * (3 - 2 * fractions)).unbind(2)
    i, j, k = (corner.long().unsqueeze(-1) + torch.arange(2, device=x.device)).unbind(2)
    mixed = (j * PRIMES[0])[..., None] ^ (k * PRIMES[1])[..., None, :]
    first = (i[..., :1] + (mixed.flatten(2) ^ (levels * PRIMES[2])[..., None])) & (len(table) - 2)
    rows = torch.stack([first, first + 1], 2)
    values = table.index_select(0, rows.flatten()).view(len(x), SLOTS, 8 * CHANNELS)
    for share in shares:
        near, far = values.chunk(2, -1)
        values = near + share * (far - near)
    return values


def kernels_for(x: Tensor, *others: Tensor) -> Any:
    """The module whose kernels can take these tensors, or None."""
    tensors = (x, *others)
    if not extension.unwatched(*tensors) or backend.current() == "torch":
        return None
    if any(a.dtype != torch.float32 or a.device != x.device for a in tensors):
        return None
    if x.device.type in ("cpu", "cuda") and uses_triton(x.device):
        from liefm.nn.grid import triton_lookup

        return triton_lookup
    return native if x.is_cpu and native.library() else None


def needs_plain_backward(cotangent: Tensor) -> bool:
    """Whether a gradient is to be differentiated again, batched or traced."""
    return torch.is_grad_enabled() or not extension.unwatched(cotangent)


def _zeros_like(x: Tensor) -> Tensor:
    """New pages from the system would cost a table more than its lookups do."""
    if not x.is_cpu or x.nbytes < 2**18:
        return torch.zeros_like(x)
    return memory.empty(tuple(x.shape), x.dtype, x.nbytes).zero_()


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernels: Any, *operands: Tensor) -> Tensor:
        ctx.kernels = kernels
        ctx.save_for_backward(*operands)
        values = operands[0].new_empty(len(operands[0]), SLOTS, CHANNELS)
        kernels.look_up(operands, values)
        return values

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        x, levels, axes, table = operands = ctx.saved_tensors
        wanted, (g,) = (ctx.needs_input_grad[1], ctx.needs_input_grad[4]), cotangents
        # A GPU's kernel adds to the table's gradient in no fixed order.
        ordered = ctx.kernels is not native and torch.are_deterministic_algorithms_enabled()
        if ordered or needs_plain_backward(g):
            pull = torch.func.vjp(lambda x, table: plain_lookup(x, levels, axes, table), x, table)[
                1
            ]
            of_x, of_table = pull(g)
        else:
            of_x, of_table = (
                _zeros_like(a) if want else None for a, want in zip((x, table), wanted, strict=True)
            )
            ctx.kernels.look_back(operands, g.contiguous(), of_table, of_x)
        return None, of_x, None, None, of_table


def lookup(x: Tensor, levels: Tensor, axes: Tensor, table: Tensor) -> Tensor:
    """(B, SLOTS, CHANNELS): the table's rows at the corners of each point's cells, blended smoothly.

    x is (B, features), and `levels` (B or 1, SLOTS) holds whole numbers. `axes[level]` is an affine
    map from a point to its place among that level's cubic cells. All levels share the `table`,
    which has a power of two of rows, and one more.
    """
    operands = (x, levels.detach(), axes, table)
    if (kernels := kernels_for(*operands)) is None:
        return plain_lookup(*operands)
    return _Lookup.apply(kernels, *(a.contiguous() for a in operands))
