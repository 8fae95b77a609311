"""Takes the launches out of sampling on a GPU: by one kernel a trajectory, or by a CUDA graph."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from liefm.flows.field import VectorField
from liefm.flows.paths.straight import Straight
from liefm.flows.sample.graphs import Replay, Solve, can_capture
from liefm.nn.inference import FusedNetwork
from liefm.nn.networks import MLP
from liefm.solvers import Scheme


def _whole_trajectory(
    field: VectorField, fused: FusedNetwork, scheme: Scheme, times: Sequence[float]
) -> Solve | None:
    """For a narrow `MLP` on a vector state, by Euler or midpoint steps."""
    from liefm.nn import triton_layers as kernels

    model, dtype, state = fused.model, fused.plan.dtype, kernels.STATE
    width = kernels.trajectory_width(model.config["width"])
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
    steps = list(pairwise(times))
    rows = [fused.stages[t] for t in scheme.all_stage_times(times)]
    lengths = [(end - start) * c for start, end in steps for c in (*scheme.nodes[1:], 1.0)]
    first = model.get_parameter("layers.0.weight")[:, : model.features].float()
    tables = [
        kernels.padded(first, width, state),
        kernels.padded(fused.biases[rows], width),
        *kernels.later_tables(fused.layers[1:], width),
        first.new_tensor(lengths),
    ]
    settings = kernels.trajectory_settings(model.features, width, len(fused.layers) - 2, dtype)
    settings["PER_STEP"] = len(scheme.nodes)
    return lambda x, conditions: kernels.trajectory(x, tables, settings)


def replayed(
    solver_for: Callable[[FusedNetwork], Solve],
    field: VectorField,
    fused: FusedNetwork,
    scheme: Scheme,
    times: Sequence[float],
) -> Solve:
    weights = tuple(x.shape for x in fused.tensors())
    key = (scheme, tuple(times), fused.plan, type(fused.model), weights)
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
    if total >= 4 * fused.plan.rows and can_capture(field):
        return replayed(solver_for, field, fused, scheme, times)
    return solver_for(fused)
