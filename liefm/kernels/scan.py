"""The kernels for running products, and their gradients. The tensors are (..., nodes, *element).

A sweep takes many runs of nodes side by side, so many short sequences or trees need one. A few long
sequences are cut into chunks: one sweep finds each chunk's product, a shorter scan combines those,
and a second sweep starts each chunk from the product before it. Gradients go back the same way.
"""

import math
from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor

from liefm.codegen import triton_scan
from liefm.codegen.program import Pass
from liefm.formulas.family import Formula
from liefm.formulas.scalar import DOUBLE, SINGLE
from liefm.kernels import _native, backend, gpu
from liefm.kernels.launch import kernel_of
from liefm.kernels.sequences import Tree

_FORWARD, _GRADIENTS, _SUMS = range(3)  # what a sweep writes. The same list is in csrc/scan.cpp
_SHORTEST_CHUNK = 15
_RUNS_A_THREAD, _RUNS_A_GPU = 32, 65_536


@cache
def _triton_kernel(variant: triton_scan.ScanVariant) -> Any:
    return gpu.jit(variant.symbol, triton_scan.source(variant))


@lru_cache(maxsize=32)
def _on_device(tree: Tree, device: torch.device) -> tuple[Tensor, Tensor]:
    return torch.tensor(tree.order, device=device), torch.tensor(tree.parents, device=device)


def _uses_triton(g: Tensor) -> bool:
    return g.is_cuda or backend.current() == "triton"


class Scan:
    """The scan of one group. Its operands are contiguous, not empty, and float32 or float64."""

    def __init__(self, step: Formula, identity: tuple[float, ...]) -> None:
        self.shape, self.identity = step.outputs[0], identity
        self.passes = Pass(step), Pass(step).derive(reverse=True)
        self.kernels = tuple(map(kernel_of, self.passes))

    def runs_on(self, g: Tensor) -> bool:
        if backend.current() == "torch" or not (g.is_cpu or g.is_cuda):
            return False
        return _uses_triton(g) or self.kernels[0].version(g.dtype is torch.float64) is not None

    def forward(self, g: Tensor, tree: Tree | None) -> Tensor:
        results, length, ends = torch.empty_like(g), self._run_length(g, tree), None
        if length < self._nodes(g):
            ends = self.forward(self._chunk_products(g, length), None)
        self._sweep(_FORWARD, (g, ends, results, None), length, tree)
        return results

    def backward(
        self,
        g: Tensor,
        results: Tensor,
        cotangents: Tensor,
        tree: Tree | None,
        mode: int = _GRADIENTS,
    ) -> Tensor:
        """Overwrites the cotangents with g's gradient, and returns them."""
        length, incoming = self._run_length(g, tree), None
        if length < self._nodes(g):
            products = self._chunk_products(g, length)
            sent = torch.zeros_like(products)
            self._sweep(mode, (g, results, cotangents, None, sent), length, None)
            incoming = self.backward(products, self.forward(products, None), sent, None, _SUMS)
        self._sweep(mode, (g, results, cotangents, incoming, None), length, tree)
        return cotangents

    def _nodes(self, g: Tensor) -> int:
        return g.shape[-len(self.shape) - 1]

    def _rows(self, g: Tensor) -> int:
        return g.numel() // (self._nodes(g) * len(self.identity))

    def _run_length(self, g: Tensor, tree: Tree | None) -> int:
        nodes = self._nodes(g)
        if tree is not None or nodes < 8 * _SHORTEST_CHUNK:
            return nodes
        wanted = _RUNS_A_GPU if _uses_triton(g) else _RUNS_A_THREAD * torch.get_num_threads()
        chunks = wanted // self._rows(g)
        # Chunks double the work. An odd length keeps the runs in different sets of the cache.
        return nodes if chunks < 4 else max(math.ceil(nodes / chunks) | 1, _SHORTEST_CHUNK)

    def _chunk_products(self, g: Tensor, length: int) -> Tensor:
        products = g.new_empty((self._rows(g), math.ceil(self._nodes(g) / length), *self.shape))
        self._sweep(_FORWARD, (g, None, None, products), length, None)
        return products

    def _sweep(self, mode: int, operands: tuple[Any, ...], length: int, tree: Tree | None) -> None:
        g, back = operands[0], mode != _FORWARD
        rows, nodes, double = self._rows(g), self._nodes(g), g.dtype is torch.float64
        if not _uses_triton(g):
            body = self.kernels[back].version(double)
            order, parents = (tree.order, tree.parents) if tree else ((), ())
            _native.sweep(body, mode, operands, rows, nodes, length, order, parents, self.identity)
            return
        given = tuple(x is not None for x in operands)
        variant = triton_scan.ScanVariant(
            self.passes[back],
            DOUBLE if double else SINGLE,
            self.identity,
            given,
            tree is not None,
            mode == _SUMS,
        )
        chunks, block = math.ceil(nodes / length), gpu.tuning.block
        with gpu.on_device_of(g):
            _triton_kernel(variant)[(math.ceil(rows * chunks / block),)](
                *(x for x in operands if x is not None),
                *(_on_device(tree, g.device) if tree else ()),
                *(rows * chunks, nodes, chunks, length, block),
                **gpu.supported(gpu.tuning.options()),
            )
