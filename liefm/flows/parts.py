"""The calls that open a flow up: its loss, its curves, its field and its transport."""

import math
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from liefm.checks import check_choice, check_count, check_tensor, require_memory
from liefm.flows import pointwise
from liefm.flows.conditions import Conditions
from liefm.flows.field import VectorField
from liefm.flows.pointwise import Corruption
from liefm.flows.sample.normals import checked_seed, normal_rows
from liefm.flows.sample.sampler import solver_and_times
from liefm.flows.train import adaptation
from liefm.flows.train.coupling import optimal_noise
from liefm.geometry.base import Time


class FlowParts(VectorField):
    """They take and give points in the data's own units."""

    coupling: str
    _batch_checked = False  # whether a batch has shown that the flow does not need `adapt`

    def _rows(
        self, call: str, points: Tensor, conditions: Conditions
    ) -> tuple[Tensor, torch.Size, int]:
        """Points as (N, *shape), their batch shape, and how many in a row share a condition."""
        check_tensor(call, "points", points, self.space.shape)
        batch = points.shape[: points.dim() - len(self.space.shape)]
        conditions.check(call, self.space, batch[0] if batch else 1)
        return points.reshape(-1, *self.space.shape), batch, max(1, math.prod(batch[1:]))

    def _require_room(self, count: int) -> None:
        size = count * math.prod(self.space.shape) * self.point_dtype.itemsize
        require_memory(
            "sample", size, self.placement.device, "Use sample_chunks, or `liefm sample`."
        )

    def _paired_noise(self, x1: Tensor, conditions: Conditions) -> Tensor:
        x0 = self.draw_noise(len(x1), conditions.mask)
        if self.coupling != "ot":
            return x0
        if conditions.count is not None:
            raise ValueError('coupling="ot" takes no context or mask: it would bias the noise')
        return optimal_noise(self, x0, x1)

    def matching_errors(self, x1: Tensor, conditions: Conditions) -> Tensor:
        """`errors` for encoded data, with fresh noise and times."""
        x0 = self._paired_noise(x1, conditions)
        return self.errors(x0, x1, self.draw_times(len(x1)), conditions)

    def _training_pairs(
        self, call: str, points: Tensor, t: Time | None, x0: Tensor | None, conditions: Conditions
    ) -> tuple[Tensor, Tensor, Tensor, Conditions, torch.Size]:
        """The states of noise and data, and times and conditions, a row each; and the batch shape."""
        rows, batch, per_condition = self._rows(call, points, conditions)
        conditions = conditions.repeated(per_condition)
        if not self._batch_checked and len(rows):
            adaptation.require_no_need(self, rows, conditions)
            if not torch.compiler.is_compiling():  # a change here would compile everything again
                self._batch_checked = True
        x1 = pointwise.states_of(self, rows, conditions)
        if x0 is None:
            x0 = self._paired_noise(x1, conditions)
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
        context: Tensor | None = None,
        mask: Tensor | None = None,
        t: Time | None = None,
        x0: Tensor | None = None,
        reduction: str = "mean",
    ) -> Tensor:
        """The flow-matching loss: the "mean" or the "sum" over the points, or with "none" each one's.

        The times `t` and the noise `x0` are drawn from torch's global generator, unless given.
        """
        check_choice("loss", "reduction", reduction, ("mean", "sum", "none"))
        x0, x1, t, conditions, batch = self._training_pairs(
            "loss", points, t, x0, Conditions(context, mask)
        )
        errors = self.errors(x0, x1, t, self.framed(conditions))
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
        """
        pointwise.require_point_states("corrupt", self)
        x0, x1, t, conditions, batch = self._training_pairs(
            "corrupt", points, t, x0, Conditions(mask=mask)
        )
        x, target = self.path.interpolate(x0, conditions.hide(x1, x0), t)
        velocity = pointwise.velocity_of(self, x, self.path.generator(x, conditions.hide(target)))
        start, xt, velocity = (
            pointwise.like_points(rows, points, batch)
            for rows in (self.path.decode(x0), self.path.decode(x), velocity)
        )
        return Corruption(start, xt, t.view(batch), velocity)

    def _heading(
        self, call: str, x: Tensor, t: Time, conditions: Conditions
    ) -> tuple[Tensor, Tensor, Tensor, torch.Size]:
        """The points' states, the field there and the times, a row each; and the batch shape."""
        pointwise.require_point_states(call, self)
        rows, batch, per_condition = self._rows(call, x, conditions)
        conditions, t = (
            self.framed(conditions).repeated(per_condition),
            pointwise.times_of(call, self, t, batch),
        )
        states = pointwise.states_of(self, rows, conditions)
        return states, self.output(self.call_model, states, t, conditions), t, batch

    def velocity(
        self, x: Tensor, t: Time, *, context: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        """The field at points x, in the data's units and as `space.retract` takes it.

        `t` is one time or one for each point. A product's velocities lie side by side.
        """
        states, output, _, batch = self._heading("velocity", x, t, Conditions(context, mask))
        direction = self.path.generator(states, output)
        return pointwise.like_points(pointwise.velocity_of(self, states, direction), x, batch)

    def endpoint(
        self, x: Tensor, t: Time, *, context: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        """The data points that the field at x heads for: where one Euler step to t = 1 lands."""
        states, output, t, batch = self._heading("endpoint", x, t, Conditions(context, mask))
        end = self.path.perturb(states, output * self.time_left(t))
        return pointwise.like_points(self.path.decode(end), x, batch)

    def noise(self, n: int, seed: int | None = None) -> Tensor:
        """The points from which `sample(n, seed=seed)` starts."""
        pointwise.require_point_states("noise", self)
        self._require_room(n := check_count("noise", "n", n, 0))
        z = normal_rows(checked_seed("noise", seed), 0, n, self.path.normals)
        points = self.path.decode(self.path.start(z.to(self.placement)))
        return points if self.point_dtype == torch.float64 else self.rounded(points)

    def transport(
        self,
        x: Tensor,
        t0: float = 0.0,
        t1: float = 1.0,
        *,
        steps: int | None = None,
        solver: str | None = None,
        trajectory: bool = False,
        context: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Carries points along the flow from t0 to t1, in either direction and with gradients.

        Steps and solvers are those of `sample`. A `trajectory` is (steps + 1, *x.shape).
        """
        pointwise.require_point_states("transport", self)
        rows, batch, per_condition = self._rows(
            "transport", x, conditions := Conditions(context, mask)
        )
        chosen, times = solver_and_times("transport", self, steps, solver, t0, t1)
        with self.evaluating():
            conditions = self.framed(conditions).repeated(per_condition)
            field = partial(self.direction, self.call_model, conditions=conditions)
            states = [pointwise.states_of(self, rows, conditions)]
            for ends in pairwise(times) if trajectory else [times]:
                states.append(chosen.solve(field, self.path.move, states[-1], ends))
        shown = states if trajectory else states[-1:]
        points = [pointwise.like_points(self.path.decode(state), x, batch) for state in shown]
        return torch.stack(points) if trajectory else points[0]
