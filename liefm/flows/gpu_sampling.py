"""Takes the launches out of sampling on a GPU: by one kernel a trajectory, or by a CUDA graph."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from liefm.flows.conditions import Conditions
from liefm.flows.field import VectorField
from liefm.flows.fused import FusedNetwork
from liefm.flows.networks import MLP
from liefm.flows.solvers import Scheme
from liefm.flows.straight import Straight
from liefm.geometry import BUILT_IN, Euclidean, Power, Product, Space

Solve = Callable[[Tensor, Conditions], Tensor]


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
    from liefm.kernels import gpu_network as kernels

    model, dtype, state = fused.model, fused.plan.dtype, kernels.STATE
    width = max(16, 1 << (model.config["width"] - 1).bit_length())
    simple = (
        isinstance(field.path, Straight) and field.prediction == "velocity" and not field.copies
    )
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


class _Replayed:
    """Solves the first full tile as usual, which compiles its kernels, and replays a graph after."""

    def __init__(self, solve: Solve, tile: int) -> None:
        self.solve, self.tile = solve, tile
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, x: Tensor, conditions: Conditions) -> Tensor:
        if len(x) != self.tile or torch.cuda.is_current_stream_capturing():
            return self.solve(x, conditions)
        given = (x, conditions.context, conditions.mask)
        with torch.cuda.device(x.device):
            if self.graph is None:
                result = self.solve(x, conditions)
                self.inputs = [
                    a if a is None else a.clone(memory_format=torch.contiguous_format)
                    for a in given
                ]
                state, context, mask = self.inputs
                assert state is not None
                self.graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(
                    self.graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"
                ):
                    self.output = self.solve(state, Conditions(context, mask))
                return result
            for kept, new in zip(self.inputs, given, strict=True):
                if kept is not None and new is not None:
                    kept.copy_(new)
            self.graph.replay()
        return self.output


def _capturable(space: Space) -> bool:
    """A user's own space may wait for the device, which a graph cannot."""
    if isinstance(space, Product):
        return all(map(_capturable, space.factors))
    if isinstance(space, Power):
        return _capturable(space.factor)
    return isinstance(space, Euclidean) or space in BUILT_IN.values()


def accelerate(
    solve: Solve,
    field: VectorField,
    fused: FusedNetwork,
    scheme: Scheme,
    times: Sequence[float],
    tile: int,
    total: int,
) -> Solve:
    if whole := _whole_trajectory(field, fused, scheme, times):
        return whole
    worthwhile = field.like.is_cuda and total >= 4 * tile and _capturable(field.space)
    return _Replayed(solve, tile) if worthwhile else solve
