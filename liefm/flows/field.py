"""A flow's vector field, and its regression loss."""

from collections.abc import Callable

from torch import Tensor

from liefm.flows.base import FlowBase
from liefm.flows.conditions import Conditions, Context, tensors_in
from liefm.geometry.base import Time
from liefm.nn.inference import FusedNetwork
from liefm.nn.traits import declared

# (features, time, conditions) -> output
Network = Callable[[Tensor, float, Conditions], Tensor]

# A predicted endpoint gives the velocity `offset / (1 - t)`. These bound the divisor.
_ENDPOINT_LOSS_FLOOR = 0.1
_ENDPOINT_FIELD_FLOOR = 1e-3


def call_fused(network: FusedNetwork, features: Tensor, t: float, conditions: Conditions) -> Tensor:
    return network(features, t, conditions.context)


class VectorField(FlowBase):
    """It works on flat rows of states. Training, sampling and likelihood are functions of one."""

    def grid(self, steps: int) -> list[float]:
        return self.schedule.grid(steps)

    def row_width(self, context: Context) -> int:
        """About how many numbers the network's widest layer holds for one point."""
        if width := declared(self.model).width:
            return width
        width = max(512 * self.path.copies, self.path.features)
        return max(width, sum(x[:1].numel() for x in tensors_in(context)) // 16)

    def draw_noise(self, rows: int, mask: Tensor | None = None) -> Tensor:
        z = self.placement.new_empty(rows, self.path.normals).normal_()
        return self.path.centred(self.path.start(z), mask)

    def draw_times(self, rows: int) -> Tensor:
        return self.schedule.training_times(self.placement.new_empty(rows).uniform_())

    def call_model(self, features: Tensor, t: Time, conditions: Conditions) -> Tensor:
        if not isinstance(t, Tensor):
            t = features.new_full((1 if declared(self.model).shared_time else len(features),), t)
        return conditions.call(self.model, self.path.by_copy(features), t)

    def _flat(self, output: Tensor, x: Tensor) -> Tensor:
        """What the network gave for the states x, as flat rows of their dtype."""
        count = self.path.features if self.prediction == "endpoint" else self.path.outputs
        if output.shape[:1] == x.shape[:1] and output.shape[1:].numel() == count:
            output = output if output.dim() == 2 else output.reshape(len(x), count)
            return output if output.dtype == x.dtype else output.to(x.dtype)
        # On a group, a network that keeps its input's size gives an algebra matrix.
        if output.numel() == x.numel() and self.prediction == "velocity":
            found = self.path.from_matrices(output.reshape(x.shape).to(x.dtype))
            if found is not None:
                return found
        wanted, given = (
            tuple(self.path.by_copy(x.new_empty(len(x), n)).shape)
            for n in (count, self.path.features)
        )
        raise ValueError(
            f"the model must give shape {wanted} for x of shape {given}, got {tuple(output.shape)}"
        )

    def _predict(
        self, network: Callable[..., Tensor], x: Tensor, t: Time, conditions: Conditions
    ) -> Tensor:
        """The velocity in the network's units or, for an endpoint, the offset to it."""
        path = self.path  # finding a submodule takes as long as a small op
        x = path.centred(x, conditions.mask)
        features = path.observe(x)
        output = self._flat(network(conditions.hide(features), t, conditions), x)
        if self.prediction == "endpoint":
            output = path.offset(x, path.settle(conditions.hide(output, features)))
        return conditions.hide(path.centred_output(output, conditions.mask))

    def remaining(self, t: Time) -> Tensor:
        """The share of its curve that each output has left at time t, and how long that would take."""
        left = 1 - t if isinstance(t, Tensor) else self.placement.new_full((1,), 1 - t)
        return self.path.remaining(left)

    def output(
        self, network: Callable[..., Tensor], x: Tensor, t: Time, conditions: Conditions
    ) -> Tensor:
        """The velocity in the network's units, whatever it predicts."""
        output = self._predict(network, x, t, conditions)
        if self.prediction == "endpoint":
            return output / self.remaining(t)[1].clamp(min=_ENDPOINT_FIELD_FLOOR)
        return output

    def offset_to_end(
        self, network: Callable[..., Tensor], x: Tensor, t: Time, conditions: Conditions
    ) -> Tensor:
        """The way to the data point that the field heads for, in the network's units."""
        output = self._predict(network, x, t, conditions)
        return output if self.prediction == "endpoint" else output * self.remaining(t)[1]

    def direction(
        self, network: Callable[..., Tensor], x: Tensor, t: Time, conditions: Conditions
    ) -> Tensor:
        """What a solver steps along."""
        return self.path.generator(x, self.output(network, x, t, conditions))

    def curve(
        self, x0: Tensor, x1: Tensor, t: Tensor, conditions: Conditions
    ) -> tuple[Tensor, Tensor]:
        """The states at times t between noise and data, and the velocity in the network's units."""
        x0, x1 = (self.path.centred(x, conditions.mask) for x in (x0, x1))
        return self.path.interpolate(x0, conditions.hide(x1, x0), t)

    def errors(self, x0: Tensor, x1: Tensor, t: Tensor, conditions: Conditions) -> Tensor:
        """Each pair's mean squared error at time t of its curve."""
        x, target = self.curve(x0, x1, t, conditions)
        output = self._predict(self.call_model, x, t, conditions)
        if self.prediction == "endpoint":
            left = self.remaining(t)[1]
            output, target = (
                a / left.clamp(min=_ENDPOINT_LOSS_FLOOR) for a in (output, left * target)
            )
        return conditions.average((output - target).square())
