"""Takes the launches out of sampling on a GPU: by one kernel a trajectory, or by a CUDA graph."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from liefm.flows.field import VectorField
from liefm.flows.paths.straight import Straight
from liefm.flows.sample.graphs import Replay, Solve
from liefm.geometry import Euclidean, Power, Product, Space
from liefm.geometry.fused import Fused
from liefm.geometry.tori import Circle
from liefm.nn.inference import FusedNetwork
from liefm.nn.networks import MLP
from liefm.solvers import Scheme


def _padded(x: Tensor, *shape: int) -> Tensor:
    """Zeros change nothing, as SiLU is 0 at 0."""
    pads = [
        n
        for size, have in zip(reversed(shape), reversed(x.shape), strict=False)
        for n in (0, size - have)
    ]
    return functional.pad(x, pads).contiguous()


def _whole_trajectory(
    field: VectorField, fused: FusedNetwork, scheme: Scheme, times: Sequence[float]
) -> Solve | None:
    """For a narrow `MLP` on a vector state, by Euler or midpoint steps."""
    from liefm.nn import triton_layers as kernels

    model, dtype, state = fused.model, fused.plan.dtype, kernels.STATE
    width = max(16, 1 << (model.config["width"] - 1).bit_length())
    simple = isinstance(field.path, Straight) and field.prediction == "velocity"
    plain = (
        type(model) is MLP
        and not model.inputs[2]
        and model.features == model.config["outputs"] == field.path.size
    )
    if not (simple and plain and scheme.order <= 2 and model.features <= state):
        return None
    if width > kernels.TRAJECTORY_WIDTHS[dtype]:
        return None
    _, *middle, last = fused.layers
    steps = list(pairwise(times))
    rows = [fused.stages[t] for t in scheme.all_stage_times(times)]
    lengths = [(end - start) * c for start, end in steps for c in (*scheme.nodes[1:], 1.0)]
    first = model.get_parameter("layers.0.weight")[:, : model.features].float()
    tables = [
        _padded(first, width, state),
        _padded(fused.biases[rows], width),
        # A network of two layers has no hidden weights, but the kernel needs their dtype.
        torch.stack([_padded(layer.weight, width, width) for layer in middle or [last]]),
        torch.cat([*(_padded(layer.bias, width) for layer in middle), _padded(last.bias, state)]),
        _padded(last.weight, state, width),
        first.new_tensor(lengths),
    ]
    settings = kernels.trajectory_settings(
        model.features, width, len(middle), len(scheme.nodes), dtype
    )
    return lambda x, conditions: kernels.trajectory(x, tables, settings)


def _capturable(space: Space) -> bool:
    """A user's own space may wait for the device, which a graph cannot."""
    if isinstance(space, Product):
        return all(map(_capturable, space.factors))
    if isinstance(space, Power):
        return _capturable(space.factor)
    return isinstance(space, Euclidean | Circle | Fused)


def replayed(
    solver_for: Callable[[FusedNetwork], Solve],
    field: VectorField,
    fused: FusedNetwork,
    scheme: Scheme,
    times: Sequence[float],
) -> Solve:
    # A graph's kernels read the flow's buffers where they lie.
    buffers = tuple((x.data_ptr(), x.shape) for x in field.buffers())
    weights = tuple(x.shape for x in fused.tensors())
    key = (scheme, tuple(times), fused.plan, type(fused.model), buffers, weights)
    return Replay(solver_for, fused, field, key)


def accelerate(
    solver_for: Callable[[FusedNetwork], Solve],
    field: VectorField,
    fused: FusedNetwork,
    scheme: Scheme,
    times: Sequence[float],
    total: int,
) -> Solve:
    if whole := _whole_trajectory(field, fused, scheme, times):
        return whole
    if field.placement.is_cuda and total >= 4 * fused.plan.rows and _capturable(field.space):
        return replayed(solver_for, field, fused, scheme, times)
    return solver_for(fused)
