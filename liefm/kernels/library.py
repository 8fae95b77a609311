"""Registers each pass as `torch.ops.liefm.<symbol>`, for compilers, transforms and subclasses.

`torch.library.custom_op` is not used: under it `torch.func.jvp` silently returns zeros.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from liefm.codegen.program import Pass
from liefm.kernels import _native, backend, operands, plain

_LIBRARY = torch.library.Library("liefm", "DEF")
EVERY_OUTPUT = 255


def transforming() -> bool:
    """True under `torch.func` or forward mode, whose derivatives the kernels do not have."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def wanted_bits(wanted: Sequence[bool]) -> int:
    return sum(1 << i for i, want in enumerate(wanted) if want)


class Registered:
    """One pass: its compiled kernel, and the operator that reaches it through the dispatcher.

    A backward operator takes a last argument `wanted`, and returns those gradients alone.
    """

    def __init__(self, step: Pass) -> None:
        self.step = step
        self.kernel = _native.Kernel(
            step.symbol, step.inputs, step.outputs, step.backward, step.formula.is_mask
        )
        names = [*step.formula.parameters, *(f"grad{i}" for i in range(len(step.formula.outputs)))]
        takes = [f"Tensor {name}" for name in names[: len(step.inputs)]]
        gives = ", ".join(["Tensor"] * len(step.outputs))
        if step.backward:
            takes, gives = [*takes, "bool[] wanted"], "Tensor[]"
        schema = f"{step.symbol}({', '.join(takes)}) -> ({gives})"
        _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        self.operator = getattr(torch.ops.liefm, step.symbol).default
        _LIBRARY.impl(step.symbol, self._compute, "CompositeExplicitAutograd")
        _LIBRARY.impl(step.symbol, self._allocate, "Meta")
        # The older vmap, behind `is_grads_batched` and `jacobian(vectorize=True)`.
        _LIBRARY.impl(step.symbol, self.plainly, "Batched")
        if not step.backward:
            torch.library.register_vmap(self.operator, self._vmap, lib=_LIBRARY)

    def differentiate_with(self, record: Callable[..., Any] | None) -> None:
        """`record` makes autograd's node. With None, derivatives come from the PyTorch path."""

        def route(*arguments: Any) -> Any:
            tensors = arguments[: len(self.step.inputs)]
            if self.step.formula.differentiable:
                if transforming():
                    return self.plainly(*arguments)
                if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
                    return (record or self.plainly)(*arguments)
            return self.below_autograd(*arguments)

        _LIBRARY.impl(self.step.symbol, route, "Autograd")

    def below_autograd(self, *arguments: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return self.operator(*arguments)

    def plainly(self, *arguments: Any) -> Any:
        self._batch_shape(arguments)
        return self._returned(
            plain.evaluate(self.step, arguments[: len(self.step.inputs)]), arguments
        )

    def _returned(self, results: Sequence[Tensor], arguments: Sequence[Any]) -> Any:
        if self.step.backward:
            return [x for x, want in zip(results, arguments[-1], strict=True) if want]
        return results[0] if len(results) == 1 else tuple(results)

    def _batch_shape(self, arguments: Sequence[Any]) -> tuple[int, ...]:
        formula = self.step.formula
        given = arguments[: len(formula.inputs)]
        operands.convert(formula, given)
        return operands.batch_shape(formula, given)

    def _compute(self, *arguments: Any) -> Any:
        tensors, backward = arguments[: len(self.step.inputs)], self.step.backward
        result = self.kernel.run(
            tensors, wanted_bits(arguments[-1]) if backward else EVERY_OUTPUT, False
        )
        if result is not NotImplemented:
            return self._returned(result, arguments) if backward else result
        self._batch_shape(arguments)
        if backend.current() != "torch" and tensors[0].device.type in ("cpu", "cuda"):
            raise TypeError(f"{self.operator} takes tensors that are all float32 or all float64")
        with torch.no_grad():
            return self.plainly(*arguments)

    def _allocate(self, *arguments: Any) -> Any:
        first, batch = arguments[0], self._batch_shape(arguments)
        if self.step.backward:
            shapes = [x.shape for x in arguments[: len(self.step.outputs)]]
        else:
            shapes = [(*batch, *shape) for shape in self.step.outputs]
        dtype = torch.bool if self.step.formula.is_mask else first.dtype
        return self._returned([first.new_empty(shape, dtype=dtype) for shape in shapes], arguments)

    def _vmap(self, info: Any, dims: Sequence[int | None], *tensors: Tensor) -> Any:
        """The mapped dimension becomes a leading batch dimension, so `vmap` keeps the kernel."""
        ranks = [
            x.dim() - len(shape) - (dim is not None)
            for x, shape, dim in zip(tensors, self.step.inputs, dims, strict=True)
        ]
        moved = [
            x if dim is None else x.movedim(dim, 0)[(slice(None), *[None] * (max(ranks) - rank))]
            for x, dim, rank in zip(tensors, dims, ranks, strict=True)
        ]
        result = self.operator(*moved)
        return result, (0,) * len(result) if isinstance(result, tuple) else 0
