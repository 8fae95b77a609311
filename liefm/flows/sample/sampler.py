"""Draws samples a tile at a time, so that a tile stays in cache from noise to point."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from liefm.checks import check_choice, check_count, require_memory
from liefm.flows.checks import placeholder
from liefm.flows.compiled.cpu import native_solver
from liefm.flows.compiled.gpu import WholeSampler, whole_sampler
from liefm.flows.conditions import Conditions
from liefm.flows.field import Network, VectorField, call_fused
from liefm.flows.sample import gpu
from liefm.flows.sample.graphs import Solve
from liefm.flows.sample.noise import starting_states
from liefm.flows.sample.normals import checked_seed
from liefm.flows.sample.steering import SteeredSolver, Steering, Tile, as_list, condition_count
from liefm.flows.schedule import Steps, check_steps, checked_grid
from liefm.nn.dense import half_dtype
from liefm.nn.inference import FusedNetwork, can_fuse
from liefm.solvers import Scheme, scheme

DEFAULT_STEPS = 20
_STEPS_A_HALVING = 2.3
# Numbers in one layer's activations: a tile's input and output then stay in cache.
_ACTIVATIONS = {"cpu": 2**20, "gpu": 2**23}


def _default_steps(field: VectorField) -> int:
    """A network that keeps the data's finest detail needs some steps for each halving of the noise."""
    if not field.traits.memorises:
        return DEFAULT_STEPS
    return max(DEFAULT_STEPS, round(-_STEPS_A_HALVING * math.log2(field.schedule.resolution)))


def solver_and_times(
    call: str,
    field: VectorField,
    steps: Steps,
    solver: str | None,
    t0: float = 0.0,
    t1: float = 1.0,
) -> tuple[Scheme, list[float]]:
    fixed, t0, t1 = field.distilled, float(t0), float(t1)
    if not (0 <= t0 <= 1 and 0 <= t1 <= 1):
        raise ValueError(f"{call}: times must lie in [0, 1], got {t0} and {t1}")
    grid = checked_grid(call, steps, t0, t1)
    if fixed and (
        grid or steps not in (None, fixed) or solver not in (None, "euler") or (t0, t1) != (0, 1)
    ):
        raise ValueError(
            f"{call}: this flow was distilled to {fixed} Euler steps from 0 to 1, and takes no others"
        )
    chosen = scheme(call, solver or ("euler" if fixed else "midpoint"))
    if grid:
        return chosen, grid
    count = (fixed or _default_steps(field)) if steps is None else check_steps(call, steps)
    return chosen, field.schedule.grid(count, t0, t1)


# These are functions, not methods: a sampler that held its own bound method would be a cycle, and
# keep its memory until some later garbage collection.
def _advance(
    field: VectorField,
    scheme: Scheme,
    network: Network,
    x: Tensor,
    conditions: Conditions,
    times: Sequence[float],
) -> Tensor:
    direction = partial(field.direction, network, conditions=conditions)
    return scheme.solve(direction, field.path.mover(scheme), x, times)


def _solver(
    field: VectorField, scheme: Scheme, times: Sequence[float], network: FusedNetwork
) -> Solve:
    return partial(_advance, field, scheme, partial(call_fused, network), times=times)


def _call_in_half(
    field: VectorField, half: torch.dtype, features: Tensor, t: float, conditions: Conditions
) -> Tensor:
    with torch.autocast(features.device.type, half):
        return field.call_model(features, t, conditions)


@contextmanager
def _solving(field: VectorField, steered: bool) -> Iterator[None]:
    """Steering may need autograd, which inference mode would not allow."""
    inference = torch.is_inference_mode_enabled() and not steered
    with torch.inference_mode(inference), torch.no_grad(), field.evaluating():
        yield


class Sampler:
    """One call's settings. Of its `total` samples, `per_condition` in a row share a condition.

    Its `field` has the length of the chains that the call asks for.
    """

    def __init__(
        self,
        field: VectorField,
        n: int,
        conditions: Conditions,
        steps: Steps,
        solver: str | None,
        seed: int | None,
        precision: str,
        steer: Steering | Sequence[Steering] = (),
    ) -> None:
        check_choice("sample", "precision", precision, ("full", "half"))
        field, steering = field.sized_for(None, conditions.mask), as_list(steer)
        for part in steering:
            field = part._sized(field)
        self.field, self.per_condition = field, (n := check_count("sample", "n", n, 0))
        count = condition_count(steering, field, conditions.check("sample", field.space))
        with _solving(field, bool(steering)):
            self.conditions = field.prepared(conditions)
        self.shape = (n,) if count is None else (count, n)
        self.total = n * (1 if count is None else count)
        self.seed = checked_seed("sample", seed)
        self.scheme, self.times = solver_and_times("sample", field, steps, solver)
        self.steered = None
        if steering:
            self.steered = SteeredSolver(field, steering, self.scheme, self.times, self.seed)
        self.half = half_dtype(field.placement.device) if precision == "half" else None
        if precision == "half" and not self.half:
            message = (
                "sample: this processor has no bfloat16 instructions, so full precision is used"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        budget = _ACTIVATIONS["cpu" if field.placement.is_cpu else "gpu"]
        self.tile = max(1, min(budget // field.row_width(self.conditions.context), self.total))
        self.dtype = field.point_dtype
        self._prepare()

    def _prepare(self) -> None:
        """Sets `solve`, and `advance`, which solves along a run of this sampler's `times`."""
        field, model, fused = self.field, self.field.model, None
        network: Network = (
            partial(_call_in_half, field, self.half) if self.half else field.call_model
        )
        steered = self.steered
        with _solving(field, steered is not None):
            plain = self.conditions.mask is None and not steered
            native = native_solver(field, self.scheme, self.times) if plain else None
            needs_gradient = steered and steered.needs_gradient
            if not (native or needs_gradient) and can_fuse(model, field.placement):
                passes = steered.passes if steered else [self.times]
                stages = [t for times in passes for t in self.scheme.all_stage_times(times)]
                fused = FusedNetwork(model, stages, self.half, self.tile)
                network = partial(call_fused, fused)
            self.network = network
            self.advance = partial(_advance, field, self.scheme, network)
            self.solve: Solve = partial(self.advance, times=self.times)
            self.whole: WholeSampler | None = None
            if native:
                self.solve = lambda x, conditions: native(x)
            elif fused and fused.plan.engine == "triton" and not steered:
                self.whole = whole_sampler(field, fused, self.scheme, self.times) if plain else None
                solver_for = partial(_solver, field, self.scheme, self.times)
                self.solve = gpu.accelerate(
                    solver_for, field, fused, self.scheme, self.times, self.total
                )

    def tiles(self, start: int, stop: int) -> Iterator[tuple[Tensor, Conditions]]:
        """The noise and the conditions of samples `start` to `stop`."""
        for first in range(start, stop, self.tile):
            rows = torch.arange(first, min(first + self.tile, stop), device="cpu")
            conditions = self.conditions.of_points(rows, self.per_condition)
            yield (
                starting_states(self.field, self.seed, first, len(rows), conditions.mask),
                conditions,
            )

    def _points(self, noise: Tensor, conditions: Conditions, first: int) -> Tensor:
        if self.steered is None:
            return self.field.path.decode(self.solve(noise, conditions), confined=True)
        owners = torch.arange(first, first + len(noise), device="cpu") // self.per_condition
        return self.steered(self.network, noise, Tile(self.field, first, owners, conditions))

    def require_room(self, count: int) -> None:
        size = count * math.prod(self.field.space.shape) * self.dtype.itemsize
        advice = "Use sample_chunks, or `liefm sample`."
        require_memory("sample", size, self.field.placement.device, advice)

    def empty(self, count: int) -> Tensor:
        """Room for points. Those in float64 are where the frame is, as the device may have none."""
        like = self.field.placement
        like = self.field.exact(like) if self.dtype == torch.float64 else like
        return like.new_empty(count, *self.field.space.shape)

    def finish(self, points: Tensor, conditions: Conditions) -> Tensor:
        """Decoded points, as a call returns them."""
        if self.dtype != self.field.placement.dtype:  # float64 must not carry the states' rounding
            points = self.field.path.tidy(points)
        if conditions.mask is not None:
            points = conditions.hide(points, placeholder(self.field))
        return points.to(self.dtype)

    def draw(self, start: int, stop: int) -> Tensor:
        with _solving(self.field, self.steered is not None):
            points, done = self.empty(stop - start), 0
            if self.whole:
                self.whole.fill(points, self.seed, start)
            for noise, conditions in () if self.whole else self.tiles(start, stop):
                decoded = self._points(noise, conditions, start + done)
                points[done : done + len(noise)] = self.finish(decoded, conditions)
                done += len(noise)
        # The sum is a test that needs no mask as large as the points.
        if self.half and not points.sum().isfinite():
            message = "sample: the network overflowed in half precision, so full precision is used"
            warnings.warn(message, RuntimeWarning, stacklevel=4)
            self.half = None
            self._prepare()
            return self.draw(start, stop)
        return points
