"""Draws samples a tile at a time, so that a tile stays in cache from noise to point."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from liefm.flows import gpu_sampling
from liefm.flows.checks import placeholder
from liefm.flows.conditions import Conditions
from liefm.flows.field import Network, VectorField, check_choice
from liefm.flows.fused import FusedNetwork, can_fuse
from liefm.flows.networks import MLP
from liefm.flows.noise import normal_rows
from liefm.flows.solvers import scheme
from liefm.kernels.dense import half_dtype
from liefm.kernels.operands import check_count

DEFAULT_STEPS = 20
MOST_STEPS = 100_000
# Numbers in one layer's activations: a tile's input and output then stay in cache.
_ACTIVATIONS = {"cpu": 2**20, "gpu": 2**23}


class Sampler:
    """One call's settings. Of its `total` samples, `each` in a row share a condition."""

    def __init__(
        self,
        field: VectorField,
        n: int,
        conditions: Conditions,
        steps: int | None,
        solver: str | None,
        seed: int | None,
        precision: str,
    ) -> None:
        check_choice("sample", "precision", precision, ("full", "half"))
        self.field, self.each = field, check_count("sample", "n", n, 0)
        self.conditions = conditions.check("sample", field.space).to(field.like)
        self.shape = (n,) if conditions.count is None else (conditions.count, n)
        self.total = n * (1 if conditions.count is None else conditions.count)
        # With no seed, one number is drawn from the global generator, as any sampler would.
        seed = int(torch.randint(2**62, (), device="cpu")) if seed is None else seed
        self.seed = check_count("sample", "seed", seed, 0) % 2**128
        self._choose_schedule(steps, solver)
        self.half = half_dtype(field.like.device) if precision == "half" else None
        if precision == "half" and not self.half:
            message = (
                "sample: this processor has no bfloat16 instructions, so full precision is used"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        self.tile = max(1, min(self._tile_rows(), self.total))
        with torch.no_grad(), field.evaluating():
            self._prepare()

    def _choose_schedule(self, steps: int | None, solver: str | None) -> None:
        fixed = self.field.distilled
        if fixed and (steps not in (None, fixed) or solver not in (None, "euler")):
            raise ValueError(
                f"sample: this flow was distilled to {fixed} Euler steps, and takes no others"
            )
        if steps is not None and check_count("sample", "steps", steps) > MOST_STEPS:
            raise ValueError(f"sample: steps must be at most {MOST_STEPS}, got {steps}")
        self.scheme = scheme("sample", solver or ("euler" if fixed else "midpoint"))
        self.times = self.field.grid(steps or fixed or DEFAULT_STEPS)

    def _tile_rows(self) -> int:
        field, context = self.field, self.conditions.context
        width = 512 * (field.copies or (1,))[0]
        if isinstance(field.model, MLP):
            field.model.check_context(context)
            width = max(field.model.config["width"], sum(field.model.inputs))
        elif context is not None:
            width = max(width, context[:1].numel() // 16)
        return _ACTIVATIONS["cpu" if field.like.is_cpu else "gpu"] // max(width, 32)

    def _prepare(self) -> None:
        model = self.field.model
        self.network: Network = self._call_model
        self.solve: Callable[[Tensor, Conditions], Tensor] = partial(self.advance, times=self.times)
        if can_fuse(model, self.field.like):
            stages = self.scheme.all_stage_times(self.times)
            self.network = fused = FusedNetwork(model, stages, self.half, self.tile)
            if fused.plan.engine == "triton":
                self.solve = gpu_sampling.accelerate(
                    self.solve, self.field, fused, self.scheme, self.times, self.tile, self.total
                )

    def advance(self, x: Tensor, conditions: Conditions, times: Sequence[float]) -> Tensor:
        """Solves along `times`, a run of this sampler's own."""
        direction = partial(self.field.direction, self.network, conditions=conditions)
        return self.scheme.solve(direction, self.field.path.move, x, times)

    def _call_model(self, features: Tensor, t: float, conditions: Conditions) -> Tensor:
        if not self.half:
            return self.field.call_model(features, t, conditions)
        with torch.autocast(features.device.type, self.half):
            return self.field.call_model(features, t, conditions)

    def tiles(self, start: int, stop: int) -> Iterator[tuple[Tensor, Conditions]]:
        """The noise and the conditions of samples `start` to `stop`."""
        field = self.field
        shape = torch.Size((*field.copies, field.path.draws))
        for first in range(start, stop, self.tile):
            count = min(self.tile, stop - first)
            z = normal_rows(self.seed, first, count, shape.numel()).to(
                field.like, non_blocking=True
            )
            yield (
                field.path.noise(z.view(count, *shape)),
                self.conditions.of_points(
                    torch.arange(first, first + count, device="cpu"), self.each
                ),
            )

    def finish(self, x: Tensor, conditions: Conditions) -> Tensor:
        points = self.field.path.decode(x)
        return (
            points if conditions.mask is None else conditions.hide(points, placeholder(self.field))
        )

    @torch.no_grad()
    def draw(self, start: int, stop: int) -> Tensor:
        points = self.field.like.new_empty(stop - start, *self.field.space.shape)
        done = 0
        with self.field.evaluating():
            for noise, conditions in self.tiles(start, stop):
                points[done : done + len(noise)] = self.finish(
                    self.solve(noise, conditions), conditions
                )
                done += len(noise)
        return points
