"""`Flow`: the public face of a flow: its options, its sampler and its density."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from liefm.checks import check_choice, check_count
from liefm.flows import distributed, storage
from liefm.flows.checks import checked_points
from liefm.flows.conditions import Conditions, Context, tensors_in
from liefm.flows.density import likelihood
from liefm.flows.density.divergence import DivergenceSolver
from liefm.flows.migration import upgrade_tensors
from liefm.flows.parts import FlowParts
from liefm.flows.paths.frame import Frame
from liefm.flows.sample.sampler import Sampler
from liefm.flows.sample.steering import Steering
from liefm.flows.schedule import Steps, check_steps
from liefm.flows.train import adaptation
from liefm.geometry.base import Space
from liefm.solvers import scheme


class Flow(FlowParts):
    """A generative flow on a group or space, from noise at t = 0 to data at t = 1.

    It is an `nn.Module`, and all that its samples depend on is a parameter or a buffer.

    Args:
        space: Such as `liefm.sphere`, `liefm.se3` or a `Product`.
        method: "invariant" on a quotient and "group" on a group, unless it is given. The others are
            "coordinates", "algebra" and "ambient".
        model: Any module that is called as `model(x, t)`, or `model(x, t, context)`.
        context: The size of the default network's context, or of what the encoder gives it.
        encoder: A module that turns a context into the network's. It runs once for each row of
            context, and trains with the flow.
        noise: "uniform", "normal", "centred", a law with `sample`, or a tensor of points. A tuple has
            one for each factor of a product, or for a pose's rotation and position.
        warp: The share of its way that a curve has come at time t: a function, or a number c for
            `1 - (1 - t)^c`. A tuple has one for each factor, as for `noise`.
        prediction: Whether the network gives the "velocity" or the "endpoint".
        coupling: How noise and data are paired: "independent", or "ot" for optimal transport.
        frame: False leaves the data as it is, where `flow.frame` would centre and scale it.

    Attributes:
        space: As given.
        model: The network.
        encoder: As given.
        notes: A dict of any JSON values to save with the flow.

    Example:
        >>> flow = liefm.Flow(sphere)
        >>> _ = liefm.fit(flow, sphere.uniform(100), steps=3)
        >>> flow.sample(5, seed=0).shape
        torch.Size([5, 3])
    """

    def __init__(
        self,
        space: Space,
        method: str | None = None,
        model: nn.Module | None = None,
        *,
        context: int = 0,
        encoder: nn.Module | None = None,
        noise: Any = None,
        warp: Any = None,
        prediction: str = "velocity",
        coupling: str = "independent",
        frame: bool = True,
    ) -> None:
        super().__init__(space, method, model, context, encoder, noise, warp, prediction)
        check_choice("Flow", "coupling", coupling, ("independent", "ot"))
        if not isinstance(frame, bool):
            raise TypeError("Flow: frame must be True or False. To set it, call flow.frame.set")
        for part in self.modules():
            if isinstance(part, Frame) and not frame:
                part.switch_off()
        self.notes = {}
        self.options = {
            "method": method,
            "noise": storage.describe_option(noise),
            "warp": storage.describe_option(warp),
            "prediction": prediction,
            "coupling": coupling,
        }

    def _load_from_state_dict(self, tensors: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        upgrade_tensors(self, tensors, prefix)
        super()._load_from_state_dict(tensors, prefix, *rest)

    def adapt(self, points: Tensor, context: Context = None, mask: Tensor | None = None) -> "Flow":
        """Takes the data's frame and finest detail. Call it before your own training loop."""
        flow, conditions = self.sized_for(points), Conditions(context, mask)
        rows, _, per_condition = flow._rows("adapt", points, conditions)
        # Only a context that gets a frame is measured. Another may be large.
        measured = Conditions(context if flow.encoder is None else None, mask)
        measured = measured.repeated(per_condition)
        rows = checked_points("adapt", flow, rows.detach(), measured)
        adaptation.adapt(flow, rows, measured, points.dtype != torch.float64)
        self.note_checked("frame")
        return self

    def forward(
        self, points: Tensor, context: Context = None, mask: Tensor | None = None, **options: Any
    ) -> Tensor:
        """`loss`, so that wrappers such as DistributedDataParallel see it."""
        return self.loss(points, context, mask, **options)

    def sample(
        self,
        n: int,
        steps: Steps = None,
        seed: int | None = None,
        *,
        precision: str = "full",
        solver: str | None = None,
        context: Context = None,
        mask: Tensor | None = None,
        steer: Steering | Sequence[Steering] = (),
        shard: bool = False,
    ) -> Tensor:
        """(n, *shape) points, or (C, n, *shape) for C rows of context, mask or steering.

        Args:
            n: How many, for each condition.
            steps: The number of the solver's steps, or a list of its times from 0 to 1. By default
                20, and up to 38 for a `GridMLP` on fine data.
            seed: Point i depends on the seed and i alone. With none, one is drawn.
            precision: "half" runs the network in bfloat16 on a CPU that has it, or float16 on a GPU.
            solver: "midpoint" by default, "euler" or "rk4".
            context: A tensor, or a tree of them, with C rows.
            mask: (C, copies): on a power, the copies that exist.
            steer: A `Guidance`, `Tilt`, `Hold` or `Stochastic`, or a list of them.
            shard: Under `torchrun`, gives each process its own run of the flattened samples.

        Example:
            >>> liefm.Flow(so3, context=2).sample(5, steps=4, context=torch.randn(3, 2)).shape
            torch.Size([3, 5, 3, 3])
        """
        sampler = Sampler(self, n, Conditions(context, mask), steps, solver, seed, precision, steer)
        rank, world = distributed.join(self.placement.device) if shard else (0, 1)
        start, stop = (sampler.total * r // world for r in (rank, rank + 1))
        sampler.require_room(stop - start)
        points = sampler.draw(start, stop)
        return points if shard else points.unflatten(0, sampler.shape)

    def sample_chunks(
        self,
        n: int,
        steps: Steps = None,
        seed: int | None = None,
        *,
        chunk_size: int = 65536,
        precision: str = "full",
        solver: str | None = None,
        context: Context = None,
        mask: Tensor | None = None,
        steer: Steering | Sequence[Steering] = (),
    ) -> Iterator[Tensor]:
        """The points of `sample`, flattened and in order, `chunk_size` at a time."""
        sampler = Sampler(self, n, Conditions(context, mask), steps, solver, seed, precision, steer)
        total, size = sampler.total, check_count("sample_chunks", "chunk_size", chunk_size)
        sampler.require_room(min(size, total))
        return (sampler.draw(start, min(start + size, total)) for start in range(0, total, size))

    @torch.no_grad()
    def sample_with_log_prob(
        self,
        n: int,
        steps: int = 64,
        seed: int | None = None,
        *,
        solver: str = "rk4",
        context: Context = None,
        mask: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Samples as from `sample`, and the log-density of each, from one pass."""
        likelihood.require_density("sample_with_log_prob", self)
        if self.path.wraps:  # other coordinates name the same point, and have paths of their own
            points = self.sample(n, steps, seed, solver=solver, context=context, mask=mask)
            return points, self.log_prob(points, context, mask, steps=steps, solver=solver)
        flow = self.sized_for(None, mask)
        with flow.evaluating(), torch.inference_mode(False), torch.no_grad():
            sampler = Sampler(flow, n, Conditions(context, mask), steps, solver, seed, "full")
            sampler.require_room(sampler.total)
            points = sampler.empty(sampler.total)
            values, done = flow.placement.new_empty(sampler.total), 0
            transport = DivergenceSolver(flow, sampler.scheme, sampler.times, sampler.tile)
            for noise, given in sampler.tiles(0, sampler.total):
                x, integrals = transport(noise, given)
                rows = slice(done, done := done + len(x))
                exact = flow.path.decode(x, confined=True)
                points[rows] = sampler.finish(exact, given)
                values[rows] = likelihood.noise_log_prob(flow, noise, given) - integrals[-1]
                values[rows] += likelihood.log_jacobian(flow, exact, given)
        return points.view(*sampler.shape, *flow.space.shape), values.view(sampler.shape)

    def log_prob(
        self,
        points: Tensor,
        context: Context = None,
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
        flow, conditions = self.sized_for(points), Conditions(context, mask)
        rows, batch, per_condition = flow._rows("log_prob", points, conditions)
        steps = steps if steps is None else check_steps("log_prob", steps)
        probes = probes if probes is None else check_count("log_prob", "probes", probes)
        if steps is None and solver != "rk4":
            raise ValueError(f"log_prob: solver={solver!r} needs a number of steps")
        if differentiable is None:
            differentiable = any(x.requires_grad for x in (points, *tensors_in(context)))
        differentiable = differentiable and torch.is_grad_enabled()
        # The divergence needs autograd, even when the caller has switched it off.
        with self.evaluating(), torch.inference_mode(False), torch.set_grad_enabled(differentiable):
            rows = checked_points("log_prob", flow, rows, conditions, per_condition)
            conditions = flow.prepared(conditions)
            generator = torch.Generator().manual_seed(check_count("log_prob", "seed", seed, 0))
            values = likelihood.log_prob(
                flow,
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
