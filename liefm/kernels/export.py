"""What exporters see: one operator, which decomposes into the formulas' PyTorch path.

`torch.export` keeps the operator, so an exported program still runs the kernels. Its
`run_decompositions`, which the ONNX exporter calls too, leaves plain ATen that needs no liefm.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from liefm.codegen.program import Pass
from liefm.kernels import launch
from liefm.kernels.launch import Results


def in_plain_aten(step: Pass, tensors: Sequence[Tensor]) -> Results:
    if any(x.dim() > len(shape) for x, shape in zip(tensors, step.inputs, strict=True)):
        return launch.plainly(step, tensors, portable=True)
    # Portable constants have one dimension, and so would the results.
    results = launch.plainly(step, [x.unsqueeze(0) for x in tensors], portable=True)
    return [None if y is None else y.squeeze(0) for y in results]


def tracing_for_onnx() -> bool:
    """Whether the older ONNX exporter, which has no decompositions, is at work."""
    return torch.jit.is_tracing() and torch.onnx.is_in_onnx_export()  # type: ignore[attr-defined]
