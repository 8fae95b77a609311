"""The calls that open a flow up: its loss, its curves, its field and its transport."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from liefm.checks import check_choice, check_count, check_tensor, require_memory
from liefm.flows import pointwise
from liefm.flows.conditions import Conditions, Context
from liefm.flows.dropout import check_share, dropped
from liefm.flows.field import VectorField
from liefm.flows.pointwise import Corruption
from liefm.flows.sample.noise import starting_states
from liefm.flows.sample.normals import checked_seed
from liefm.flows.sample.sampler import solver_and_times
from liefm.flows.schedule import Steps
from liefm.flows.train import adaptation
from liefm.flows.train.coupling import paired_noise
from liefm.geometry.base import Time


class FlowParts(VectorField):
    """They take and give points in the data's own units."""

    def _rows(
        self, call: str, points: Tensor, conditions: Conditions
    ) -> tuple[Tensor, torch.Size, int]:
        """Points as (N, *shape), their batch shape, and how many in a row share a condition."""
        check_tensor(call, "points", points, self.space.shape)
        batch = points.shape[: points.dim() - len(self.space.shape)]
        conditions.check(call, self.space, batch[0] if batch else 1)
        return points.reshape(-1, *self.space.shape), batch, max(1, math.prod(batch[1:]))

    def _require_room(self, call: str, count: int) -> None:
        size = count * math.prod(self.space.shape) * self.point_dtype.itemsize
        require_memory(call, size, self.placement.device, "Use sample_chunks, or `liefm sample`.")

    def _training_pairs(
        self,
        call: str,
        points: Tensor,
        t: Time | None,
        x0: Tensor | None,
        given: Conditions,
        prepare: Callable[[Conditions, int], Conditions],
    ) -> tuple[Tensor, Tensor, Tensor, Conditions, torch.Size]:
        """The states of noise and data, and times and conditions, a row each; and the batch shape.

        `prepare(given, per_condition)` makes those rows of conditions.
        """
        rows, batch, per_condition = self._rows(call, points, given)
        if len(rows) and "frame" not in self.checked:
            masks = Conditions(mask=given.mask).repeated(per_condition)
            adaptation.require_no_need(self, rows, Conditions(given.context, masks.mask))
            self.note_checked("frame")
        conditions = prepare(given, per_condition)
        x1 = pointwise.states_of(self, rows, conditions)
        if x0 is None:
            x0 = paired_noise(self, x1, conditions)
        elif check_tensor(call, "x0", x0, self.space.shape).shape != points.shape:
            raise ValueError(f"{call}: x0 must have the points' shape, got {tuple(x0.shape)}")
        else:
            pointwise.require_point_states(call, self)
            x0 = pointwise.states_of(self, x0.reshape(rows.shape), conditions)
        t = self.draw_times(len(x1)) if t is None else pointwise.times_of(call, self, t, batch)
        return x0, x1, t, conditions, batch

    def loss(
        self,
        points: Tensor,
        context: Context = None,
        mask: Tensor | None = None,
        t: Time | None = None,
        x0: Tensor | None = None,
        reduction: str = "mean",
        *,
        context_dropout: float = 0.0,
    ) -> Tensor:
        """The flow-matching loss: the mean squared error of the velocity, in the frame's units.

        Args:
            points: (B, ..., *shape). A row of context or mask serves all the points under its index.
            context: A tensor, or a tree of them, with B rows.
            mask: (B, copies): on a power, the copies that exist.
            t: One time, or one for each point. By default they are drawn from the global generator.
            x0: The noise, in the shape of `points`. By default it is drawn.
            reduction: The "mean" or the "sum" over the points, or with "none" each one's.
            context_dropout: The share of points that get the null context, which `Guidance` needs.

        Example:
            >>> liefm.Flow(so3).loss(so3.uniform(8), t=0.5, reduction="none").shape
            torch.Size([8])
        """
        check_choice("loss", "reduction", reduction, ("mean", "sum", "none"))
        check_share("loss", context_dropout, context is not None)
        flow = self.sized_for(points)

        def prepare(given: Conditions, per_condition: int) -> Conditions:
            return dropped(flow, flow.prepared(given).repeated(per_condition), context_dropout)

        x0, x1, t, conditions, batch = flow._training_pairs(
            "loss", points, t, x0, Conditions(context, mask), prepare
        )
        errors = flow.errors(x0, x1, t, conditions)
        return errors.view(batch) if reduction == "none" else getattr(errors, reduction)()

    def corrupt(
        self,
        points: Tensor,
        t: Time | None = None,
        x0: Tensor | None = None,
        *,
        mask: Tensor | None = None,
    ) -> Corruption:
        """The points on their way from noise, as `loss` sees them, with the velocity to be learned.

        All are in the data's units. The times `t` and the noise `x0` are drawn, unless given.

        Example:
            >>> noisy = liefm.Flow(so3).corrupt(so3.uniform(8))
            >>> noisy.xt.shape, noisy.velocity.shape
            (torch.Size([8, 3, 3]), torch.Size([8, 3]))
        """
        pointwise.require_point_states("corrupt", self)
        flow = self.sized_for(points)
        x0, x1, t, conditions, batch = flow._training_pairs(
            "corrupt", points, t, x0, Conditions(mask=mask), Conditions.repeated
        )
        path, (x, target) = flow.path, flow.curve(x0, x1, t, conditions)
        velocity = pointwise.velocity_of(flow, x, path.generator(x, conditions.hide(target)))
        start, xt, velocity = (
            pointwise.like_points(rows, points, batch)
            for rows in (path.decode(x0), path.decode(x), velocity)
        )
        return Corruption(start, xt, t.view(batch), velocity)

    def _states(
        self, call: str, x: Tensor, given: Conditions
    ) -> tuple[Tensor, Conditions, torch.Size]:
        """The points' states and conditions, a row each, and the batch shape."""
        pointwise.require_point_states(call, self)
        rows, batch, per_condition = self._rows(call, x, given)
        conditions = self.prepared(given).repeated(per_condition)
        return pointwise.states_of(self, rows, conditions), conditions, batch

    def velocity(
        self, x: Tensor, t: Time, *, context: Context = None, mask: Tensor | None = None
    ) -> Tensor:
        """The field at points x (..., *shape), in the data's units and as `space.retract` takes it.

        `t` is one time or one for each point. A product's velocities lie side by side.

        Example:
            >>> flow = liefm.Flow(so3)
            >>> liefm.integrate(flow.velocity, flow.noise(8), steps=2, group=so3).shape
            torch.Size([8, 3, 3])
        """
        flow = self.sized_for(x)
        states, conditions, batch = flow._states("velocity", x, Conditions(context, mask))
        t = pointwise.times_of("velocity", flow, t, batch)
        direction = flow.direction(flow.call_model, states, t, conditions)
        return pointwise.like_points(pointwise.velocity_of(flow, states, direction), x, batch)

    def endpoint(
        self, x: Tensor, t: Time, *, context: Context = None, mask: Tensor | None = None
    ) -> Tensor:
        """The data points that the field at x heads for, in the shape of x.

        With no `warp`, that is where one Euler step to t = 1 lands.
        """
        flow = self.sized_for(x)
        states, conditions, batch = flow._states("endpoint", x, Conditions(context, mask))
        t = pointwise.times_of("endpoint", flow, t, batch)
        offset = flow.offset_to_end(flow.call_model, states, t, conditions)
        return pointwise.like_points(flow.path.decode(flow.path.perturb(states, offset)), x, batch)

    def noise(self, n: int, seed: int | None = None) -> Tensor:
        """(n, *shape): the points from which `sample(n, seed=seed)` starts."""
        pointwise.require_point_states("noise", self)
        self._require_room("noise", n := check_count("noise", "n", n, 0))
        points = self.path.decode(starting_states(self, checked_seed("noise", seed), 0, n))
        return points if self.point_dtype == torch.float64 else self.rounded(points)

    def transport(
        self,
        x: Tensor,
        t0: float = 0.0,
        t1: float = 1.0,
        *,
        steps: Steps = None,
        solver: str | None = None,
        trajectory: bool = False,
        context: Context = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Carries points along the flow from t0 to t1, in either direction and with gradients.

        Steps and solvers are those of `sample`. A `trajectory` is (steps + 1, *x.shape).

        Example:
            >>> flow = liefm.Flow(sphere)
            >>> flow.transport(flow.noise(8), steps=4, trajectory=True).shape
            torch.Size([5, 8, 3])
        """
        flow = self.sized_for(x)
        chosen, times = solver_and_times("transport", flow, steps, solver, t0, t1)
        with flow.evaluating():
            start, conditions, batch = flow._states("transport", x, Conditions(context, mask))
            field, states = partial(flow.direction, flow.call_model, conditions=conditions), [start]
            for ends in pairwise(times) if trajectory else [times]:
                states.append(chosen.solve(field, flow.path.mover(chosen), states[-1], ends))
        shown = states if trajectory else states[-1:]
        points = [pointwise.like_points(flow.path.decode(state), x, batch) for state in shown]
        return torch.stack(points) if trajectory else points[0]
