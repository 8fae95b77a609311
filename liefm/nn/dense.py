"""A linear layer for inference, with its bias and SiLU fused into the matrix product."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from liefm.kernels import backend, private
from liefm.nn.linear import ONEDNN

_NAMES = (
    "ops.mkldnn._linear_pointwise",
    "ops.mkldnn._reorder_linear_weight",
    "ops.mkldnn._is_mkldnn_bf16_supported",
    "cpu._is_avx512_bf16_supported",
    "cpu._is_amx_tile_supported",
)
_PRIVATE: list[Any] = private.find_all(*_NAMES) if ONEDNN else [None] * len(_NAMES)
_POINTWISE, _REORDER, _ONEDNN_HAS_BF16, _HAS_BF16, _HAS_AMX = _PRIVATE
PACKED = None not in _PRIVATE
# Multiplications in a layer. A oneDNN call costs 20 microseconds, which fewer do not repay.
_WORTH_PACKING = 2**21


def uses_triton(device: torch.device) -> bool:
    return device.type == "cuda" or backend.current() == "triton"


def half_dtype(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that this device multiplies faster than float32, if it has one."""
    if device.type != "cpu" or uses_triton(device):
        return torch.float16
    if not PACKED:
        return None
    # The processor may have the instructions while oneDNN is told not to use them.
    fast = _HAS_BF16() or _HAS_AMX()
    return torch.bfloat16 if fast and _ONEDNN_HAS_BF16() else None


@dataclass(frozen=True)
class Plan:
    """How all the layers of one network run, for batches of about `rows`."""

    engine: str
    dtype: torch.dtype
    rows: int

    @staticmethod
    def choose(device: torch.device, rows: int, width: int, half: torch.dtype | None) -> "Plan":
        if uses_triton(device):
            return Plan("triton", half or torch.float32, rows)
        if PACKED and rows * width * width >= _WORTH_PACKING:
            return Plan("onednn", half or torch.float32, rows)
        return Plan("torch", torch.float32, rows)


class Dense:
    """`silu(x W' + b)`, or without the SiLU.

    In half precision, `exact_input` splits a float32 x into two halves whose sum keeps 16 bits.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor, activate: bool, plan: Plan, exact_input: bool = False
    ) -> None:
        self.bias, self.activate, self.engine, self.dtype = bias, activate, plan.engine, plan.dtype
        self.split = exact_input and plan.dtype != torch.float32
        self.weight = (weight.repeat(1, 2) if self.split else weight).to(plan.dtype).contiguous()
        if plan.engine == "onednn":
            self.weight = _REORDER(self.weight, plan.rows)

    def __call__(self, x: Tensor, bias: Tensor | None = None, linear: bool = False) -> Tensor:
        bias, activate = self.bias if bias is None else bias, self.activate and not linear
        if self.engine == "torch":
            y = functional.linear(x, self.weight, bias)
            return functional.silu(y, inplace=True) if activate else y
        if self.split:
            x = torch.cat([x, x - x.to(self.dtype)], 1)
        if self.engine == "onednn":
            operation = "swish" if activate else "none"
            return _POINTWISE.default(x.to(self.dtype), self.weight, bias, operation, [], "")
        from liefm.nn import triton_layers

        return triton_layers.dense(x, self.weight, bias, activate)

    def scaled(self, x: Tensor, factors: Tensor) -> Tensor:
        """`self(x) * factors`, for a float32 layer with no SiLU."""
        if self.engine == "onednn":
            return _POINTWISE.binary(x, factors, self.weight, None, "mul")
        return self(x).mul_(factors)
