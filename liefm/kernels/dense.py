"""A linear layer for inference, with its bias and SiLU fused into the matrix product."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from liefm.kernels import backend
from liefm.kernels.linear import ONEDNN


def half_dtype(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that this device multiplies faster than float32, if it has one."""
    if device.type != "cpu" or backend.current() == "triton":
        return torch.float16
    fast = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if ONEDNN and fast else None


def uses_triton(x: Tensor) -> bool:
    return x.is_cuda or backend.current() == "triton"


class Dense:
    """`silu(x W' + b)`, or without the SiLU, tuned for batches of `rows`.

    In half precision, `exact_input` splits a float32 x into two halves whose sum keeps 16 bits.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        activate: bool,
        half: bool,
        rows: int,
        exact_input: bool = False,
    ) -> None:
        self.dtype = (half_dtype(weight.device) if half else None) or torch.float32
        self.split = exact_input and self.dtype != torch.float32
        self.bias, self.activate = bias, activate
        self.weight = (weight.repeat(1, 2) if self.split else weight).to(self.dtype).contiguous()
        self.triton = uses_triton(weight)
        self.onednn = ONEDNN and not self.triton
        if self.onednn:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, rows)

    def __call__(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        bias = self.bias if bias is None else bias
        if self.split:
            x = torch.cat([x, x - x.to(self.dtype)], 1)
        if self.triton:
            from liefm.kernels import gpu_network

            return gpu_network.dense(x, self.weight, bias, self.activate)
        if self.onednn:
            operation = "swish" if self.activate else "none"
            return _pointwise(x.to(self.dtype), self.weight, bias, operation, [], "")
        y = functional.linear(x, self.weight, bias)
        return functional.silu(y, inplace=True) if self.activate else y


_pointwise: Any = torch.ops.mkldnn._linear_pointwise.default if ONEDNN else None
