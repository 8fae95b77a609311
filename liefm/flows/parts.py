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
        self,
        call: str,
        points: Tensor,
        conditions: Conditions,
        shape: tuple[int, ...] | None = None,
    ) -> tuple[Tensor, torch.Size, int]:
        """Points as (N, *shape), their batch shape, and how many in a row share a condition."""
        shape = shape or self.space.shape
        batch = check_tensor(call, "points", points, shape).shape[: -len(shape)]
        conditions.check(call, self.space, batch[0] if batch else 1)
        return points.reshape(-1, *shape), batch, max(1, math.prod(batch[1:]))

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
        else:
            shape = pointwise.moving_shape(self)
            if check_tensor(call, "x0", x0, shape).shape[: -len(shape)] != batch:
                raise ValueError(f"{call}: x0 must have the points' shape, got {tuple(x0.shape)}")
            x0 = pointwise.moving_states(self, x0.reshape(-1, *shape), conditions)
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
        """(n, *shape): the points from which `sample(n, seed=seed)` starts.

        Under a method whose state is not a point, they are the states, (n, size).
        """
        n = check_count("noise", "n", n, 0)
        size = n * self.path.size * torch.float64.itemsize
        require_memory("noise", size, self.placement.device, "Ask for fewer.")
        states = starting_states(self, checked_seed("noise", seed), 0, n)
        if not self.path.states_are_points():
            return states
        points = self.path.decode(states)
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

        Steps and solvers are those of `sample`. A `trajectory` is (steps + 1, *batch, *shape).
        Under a method whose state is not a point, x and the result are states, except at t = 1.
        A trajectory is then of the points that the states stand for.

        Example:
            >>> flow = liefm.Flow(sphere)
            >>> flow.transport(flow.noise(8), steps=4, trajectory=True).shape
            torch.Size([5, 8, 3])
        """
        lifted, given = not self.path.states_are_points(), Conditions(context, mask)
        from_states = lifted and t0 != 1
        flow = self if from_states else self.sized_for(x)
        chosen, times = solver_and_times("transport", flow, steps, solver, t0, t1)
        shape = pointwise.moving_shape(flow) if from_states else None
        rows, batch, per_condition = flow._rows("transport", x, given, shape)
        with flow.evaluating():
            conditions = flow.prepared(given).repeated(per_condition)
            field = partial(flow.direction, flow.call_model, conditions=conditions)
            read = pointwise.moving_states if from_states else pointwise.states_of
            states = [read(flow, rows, conditions)]
            for ends in pairwise(times) if trajectory else [times]:
                states.append(chosen.solve(field, flow.path.mover(chosen), states[-1], ends))
        if trajectory:
            return torch.stack(
                [pointwise.like_points(flow.path.decode(s), x, batch) for s in states]
            )
        end = states[-1] if lifted and t1 != 1 else flow.path.decode(states[-1])
        return pointwise.like_points(end, x, batch)
