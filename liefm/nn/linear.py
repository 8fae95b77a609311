"""Linear layers through oneDNN, which is twice as fast as torch's default BLAS on some processors."""

import torch
from torch import Tensor, nn
from torch.nn import functional

ONEDNN = torch.backends.mkldnn.is_available()
_WORTHWHILE = 2**23  # multiplications, below which oneDNN's set-up costs more than it saves


def is_plain(layer: nn.Module) -> bool:
    """False for a changed layer or one with a hook, which might compute something else."""
    hooks = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks
    return type(layer) is nn.Linear and not hooks and layer._parameters.get("bias") is not None


def linear(x: Tensor, layer: nn.Module) -> Tensor:
    """`layer(x)` for a (B, n) batch. As a 1 x 1 convolution, its derivatives use oneDNN too."""
    if (
        not (is_plain(layer) and ONEDNN and x.is_cpu and x.dtype == torch.float32)
        or torch.compiler.is_compiling()
    ):
        return layer(x)
    assert isinstance(layer, nn.Linear)
    if len(x) * layer.weight.numel() < _WORTHWHILE:
        return layer(x)
    image = x.view(1, len(x), 1, -1).permute(0, 3, 1, 2)
    result = functional.conv2d(image, layer.weight[:, :, None, None], layer.bias)
    return result.permute(0, 2, 3, 1).reshape(len(x), -1)
