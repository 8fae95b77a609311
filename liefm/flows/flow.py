"""`Flow`: the public face of a flow: its options, its sampler and its density."""

import os
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from liefm.checks import check_choice, check_count
from liefm.flows import distributed, storage
from liefm.flows.checks import checked_points
from liefm.flows.conditions import Conditions
from liefm.flows.density import likelihood
from liefm.flows.density.divergence import DivergenceSolver
from liefm.flows.migration import upgrade_tensors
from liefm.flows.parts import FlowParts
from liefm.flows.paths.frame import Frame
from liefm.flows.sample.sampler import Sampler
from liefm.flows.schedule import check_steps
from liefm.flows.train import adaptation
from liefm.geometry.base import Space
from liefm.solvers import scheme


class Flow(FlowParts):
    """A generative flow on a group or space, from noise at t = 0 to data at t = 1.

    `method` is "invariant" on a quotient and "group" on a group, unless it is given. `model` is any
    module called as `model(x, t)`; the default is a `FourierMLP` that takes a context of `context`
    numbers. `noise` is "uniform" or "normal", `prediction` is "velocity" or "endpoint", and
    `coupling` is "independent" or "ot". `frame=False` leaves the data as it is, where `flow.frame`
    would centre and scale it. `notes` holds any JSON values to save with the flow.
    """

    def __init__(
        self,
        space: Space,
        method: str | None = None,
        model: nn.Module | None = None,
        *,
        context: int = 0,
        noise: str | None = None,
        prediction: str = "velocity",
        coupling: str = "independent",
        frame: bool = True,
    ) -> None:
        super().__init__(space, method, model, context, noise, prediction)
        check_choice("Flow", "coupling", coupling, ("independent", "ot"))
        if not isinstance(frame, bool):
            raise TypeError("Flow: frame must be True or False. To set it, call flow.frame.set")
        for part in self.modules():
            if isinstance(part, Frame) and not frame:
                part.switch_off()
        self.coupling = coupling
        self.notes = {}
        self.options = {
            "method": method,
            "noise": noise,
            "prediction": prediction,
            "coupling": coupling,
        }

    def _load_from_state_dict(self, tensors: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        upgrade_tensors(self, tensors, prefix)
        super()._load_from_state_dict(tensors, prefix, *rest)

    def adapt(
        self, points: Tensor, context: Tensor | None = None, mask: Tensor | None = None
    ) -> "Flow":
        """Takes the data's frame and finest detail. Call it before your own training loop."""
        conditions = Conditions(context, mask)
        rows, _, per_condition = self._rows("adapt", points, conditions)
        conditions = conditions.repeated(per_condition)
        rows = checked_points("adapt", self, rows.detach(), conditions)
        adaptation.adapt(self, rows, conditions, points.dtype != torch.float64)
        self._batch_checked = True
        return self

    def forward(
        self, points: Tensor, context: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        """`loss`, so that wrappers such as DistributedDataParallel see it."""
        return self.loss(points, context, mask)

    def sample(
        self,
        n: int,
        steps: int | None = None,
        seed: int | None = None,
        *,
        precision: str = "full",
        solver: str | None = None,
        context: Tensor | None = None,
        mask: Tensor | None = None,
        shard: bool = False,
    ) -> Tensor:
        """n points, by 20 midpoint steps unless told otherwise. Point i depends on `seed` and i alone.

        With C rows of context or mask the result is (C, n, *shape). With `shard`, each process under
        `torchrun` gets its own run of the (flattened) samples, in order of rank.
        """
        sampler = Sampler(self, n, Conditions(context, mask), steps, solver, seed, precision)
        rank, world = distributed.join(self.placement.device) if shard else (0, 1)
        start, stop = (sampler.total * r // world for r in (rank, rank + 1))
        self._require_room(stop - start)
        points = sampler.draw(start, stop)
        return points if shard else points.view(*sampler.shape, *self.space.shape)

    def sample_chunks(
        self,
        n: int,
        steps: int | None = None,
        seed: int | None = None,
        *,
        chunk_size: int = 65536,
        precision: str = "full",
        solver: str | None = None,
        context: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> Iterator[Tensor]:
        """The points of `sample`, flattened and in order, `chunk_size` at a time."""
        sampler = Sampler(self, n, Conditions(context, mask), steps, solver, seed, precision)
        total, size = sampler.total, check_count("sample_chunks", "chunk_size", chunk_size)
        self._require_room(min(size, total))
        return (sampler.draw(start, min(start + size, total)) for start in range(0, total, size))

    @torch.no_grad()
    def sample_with_log_prob(
        self,
        n: int,
        steps: int = 64,
        seed: int | None = None,
        *,
        solver: str = "rk4",
        context: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Samples and their log-densities, from one pass."""
        likelihood.require_density("sample_with_log_prob", self)
        if self.path.wraps:  # other coordinates name the same point, and have paths of their own
            points = self.sample(n, steps, seed, solver=solver, context=context, mask=mask)
            return points, self.log_prob(points, context, mask, steps=steps, solver=solver)
        with self.evaluating(), torch.inference_mode(False), torch.no_grad():
            sampler = Sampler(self, n, Conditions(context, mask), steps, solver, seed, "full")
            self._require_room(sampler.total)
            points = sampler.empty(sampler.total)
            values, done = self.placement.new_empty(sampler.total), 0
            transport = DivergenceSolver(self, sampler.scheme, sampler.times, sampler.tile)
            for noise, given in sampler.tiles(0, sampler.total):
                x, integrals = transport(noise, given)
                rows = slice(done, done := done + len(x))
                exact = self.path.decode(x, confined=True)
                points[rows] = sampler.finish(exact, given)
                values[rows] = likelihood.noise_log_prob(self, noise, given) - integrals[-1]
                values[rows] += likelihood.log_jacobian(self, exact, given)
        return points.view(*sampler.shape, *self.space.shape), values.view(sampler.shape)

    def log_prob(
        self,
        points: Tensor,
        context: Tensor | None = None,
        mask: Tensor | None = None,
        *,
        steps: int | None = None,
        solver: str = "rk4",
        probes: int | None = None,
        seed: int = 0,
        differentiable: bool | None = None,
    ) -> Tensor:
        """The log-density of each point. A context or mask has a row for each of `points`' first index.

        By default each point's steps double until it is within 0.01 nats. `probes` estimates the
        divergence from that many random directions (Hutchinson), drawn from `seed`. The result has
        a gradient if `differentiable`, or by default if the points or the context require one.
        """
        likelihood.require_density("log_prob", self)
        conditions = Conditions(context, mask)
        rows, batch, per_condition = self._rows("log_prob", points, conditions)
        steps = steps if steps is None else check_steps("log_prob", steps)
        probes = probes if probes is None else check_count("log_prob", "probes", probes)
        if steps is None and solver != "rk4":
            raise ValueError(f"log_prob: solver={solver!r} needs a number of steps")
        if differentiable is None:
            differentiable = points.requires_grad or (context is not None and context.requires_grad)
        differentiable = differentiable and torch.is_grad_enabled()
        # The divergence needs autograd, even when the caller has switched it off.
        with self.evaluating(), torch.inference_mode(False), torch.set_grad_enabled(differentiable):
            rows = checked_points("log_prob", self, rows, conditions, per_condition)
            conditions = self.framed(conditions)
            generator = torch.Generator().manual_seed(check_count("log_prob", "seed", seed, 0))
            values = likelihood.log_prob(
                self,
                rows,
                conditions,
                per_condition,
                scheme("log_prob", solver),
                steps,
                probes,
                generator,
            )
        return values.view(batch)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file. An existing one is replaced only when the new one is complete."""
        storage.save(self, path)
