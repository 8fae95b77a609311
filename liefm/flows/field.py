"""A network and a method, joined into a vector field and its regression loss."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from liefm.checks import check_choice, check_count
from liefm.flows.conditions import Conditions
from liefm.flows.paths.choice import METHODS, path_for
from liefm.flows.paths.frame import Frame, Freedom, is_on
from liefm.flows.paths.product import ProductPath
from liefm.flows.schedule import Schedule
from liefm.geometry.base import Space, Time
from liefm.nn.inference import FusedNetwork
from liefm.nn.networks import default_network
from liefm.nn.traits import Traits, check_context_size, declared, traits_of

# (features, time, conditions) -> output
Network = Callable[[Tensor, float, Conditions], Tensor]

# A predicted endpoint gives the velocity `offset / (1 - t)`. These bound the divisor.
_ENDPOINT_LOSS_FLOOR = 0.1
_ENDPOINT_FIELD_FLOOR = 1e-3


def call_fused(network: FusedNetwork, features: Tensor, t: float, conditions: Conditions) -> Tensor:
    return network(features, t, conditions.context)


class VectorField(nn.Module):
    """The learned part of a flow. Training, sampling and likelihood are functions of one.

    Everything that a sample depends on is a parameter or a buffer, so that copies of a flow which
    average or exchange those, as AveragedModel and DistributedDataParallel do, stay whole.
    """

    options: dict[str, Any]  # those that rebuild it, as JSON values
    notes: dict[str, Any]
    placement: Tensor  # holds no value: it has the dtype and device that the flow computes in
    was_adapted: Tensor
    was_rectified: Tensor

    def __init__(
        self,
        space: Space,
        method: str | None,
        model: nn.Module | None,
        context: int,
        noise: str | None,
        prediction: str,
    ) -> None:
        super().__init__()
        check_choice("Flow", "method", method, (None, *METHODS))
        check_choice("Flow", "noise", noise, (None, "uniform", "normal"))
        check_choice("Flow", "prediction", prediction, ("velocity", "endpoint"))
        if model is not None and not isinstance(model, nn.Module):
            raise TypeError(f"Flow: model must be a torch.nn.Module, got {type(model).__name__}")
        self.space, self.prediction = space, prediction
        self.register_buffer("placement", torch.zeros(()), persistent=False)
        # The path's sizes decide the network, whose traits then decide the path's frames.
        sizes = path_for(space, method, noise)
        self.method, features = sizes.name, sizes.features
        if model is None:
            outputs = features if prediction == "endpoint" else sizes.outputs
            model = default_network(features, outputs, check_count("Flow", "context", context, 0))
        self.model, traits = model, traits_of(model, features)
        if traits.features not in (None, features):
            raise ValueError(
                f'Flow: method "{self.method}" on {space.name} has {features} features, '
                f"but the network takes {traits.features}"
            )
        self.schedule = Schedule(traits.resolution, prediction == "endpoint")
        for flag in ("was_adapted", "was_rectified"):
            self.register_buffer(flag, torch.zeros(()))
        if weights := [p for p in model.parameters() if p.is_floating_point()]:
            dtype = torch.promote_types(weights[0].dtype, torch.float32)
            for name, buffer in self.named_buffers(recurse=False):
                setattr(self, name, buffer.to(weights[0].device, dtype))
            self.schedule.to(self.placement)
        freedom = Freedom(separate=traits.separate, reshape=traits.reshape)
        self.build_frames(method, noise, freedom, traits.context or 0)

    def build_frames(
        self, method: str | None, noise: str | None, freedom: Freedom, context: int
    ) -> None:
        """Makes the path and its frames, and one for a context of that many numbers."""
        self.freedom = freedom
        endpoint = self.prediction == "endpoint"
        self.path = path_for(self.space, method, noise, freedom, endpoint).to(self.placement)
        self.context_frame = (
            Frame(context, Freedom(separate=True)).to(self.placement) if context else None
        )

    @property
    def traits(self) -> Traits:
        return traits_of(self.model, self.path.features)

    @property
    def frame(self) -> Frame | tuple[Frame, ...]:
        """The data's frame: its centre, its scales and the noise. A product has one for each factor."""
        frames = self.path.frames()
        several = any(isinstance(part, ProductPath) for part in self.path.modules())
        return tuple(frames) if several else frames[0]

    @property
    def adapted(self) -> bool:
        return bool(is_on(self.was_adapted))

    @property
    def distilled(self) -> int:
        return round(float(self.schedule.distilled))

    @property
    def point_dtype(self) -> torch.dtype:
        """The samples' dtype: float64 if the flow's own would lose the data's digits."""
        precise = any(is_on(frame.precise) for frame in self.path.frames())
        return torch.float64 if precise else self.placement.dtype

    def rounded(self, x: Tensor) -> Tensor:
        """x as the network takes it. The cast comes first, as the device may have no float64."""
        return x.to(self.placement.dtype).to(self.placement.device)

    def exact(self, points: Tensor) -> Tensor:
        """Points in float64, where the frames are."""
        return self.path.frames()[0].exact(points)

    def encode(self, points: Tensor) -> Tensor:
        return self.rounded(self.path.encode(points))

    def context_rows(self, context: Tensor | None) -> Tensor | None:
        """The context as its frame takes it. A wrapper's may be of another size, and has no frame."""
        frame = self.context_frame
        if frame is None or context is None or context.shape[1:].numel() != frame.size:
            return None
        return frame.exact(context).reshape(len(context), frame.size)

    def framed(self, conditions: Conditions) -> Conditions:
        """Checked conditions, as the network takes them."""
        context, frame = conditions.context, self.context_frame
        if (size := declared(self.model).context) is not None:
            check_context_size(size, context)
        if frame and context is not None and (rows := self.context_rows(context)) is not None:
            context = frame.encode(rows).view(context.shape)
        return Conditions(context, conditions.mask).to(self.placement)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Evaluation mode, out of reach of any autocast around the call."""
        training = [m for m in self.modules() if m.training]
        for module in training:
            module.training = False
        try:
            with torch.autocast(self.placement.device.type, enabled=False):
                yield
        finally:
            for module in training:
                module.training = True

    def grid(self, steps: int) -> list[float]:
        return self.schedule.grid(steps)

    def row_width(self, context: Tensor | None) -> int:
        """About how many numbers the network's widest layer holds for one point."""
        if width := declared(self.model).width:
            return width
        width = max(512 * self.path.copies, self.path.features)
        return width if context is None else max(width, context[:1].numel() // 16)

    def draw_noise(self, rows: int, mask: Tensor | None = None) -> Tensor:
        return self.path.start(self.placement.new_empty(rows, self.path.normals).normal_(), mask)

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
        features = self.path.observe(x)
        output = self._flat(network(conditions.hide(features), t, conditions), x)
        if self.prediction == "endpoint":
            output = self.path.offset(x, self.path.settle(conditions.hide(output, features)))
        return conditions.hide(output)

    def time_left(self, t: Time) -> Tensor:
        left = 1 - t if isinstance(t, Tensor) else self.placement.new_full((1,), 1 - t)
        return self.path.time_left(left)

    def output(
        self, network: Callable[..., Tensor], x: Tensor, t: Time, conditions: Conditions
    ) -> Tensor:
        """The velocity in the network's units, whatever it predicts."""
        output = self._predict(network, x, t, conditions)
        if self.prediction == "endpoint":
            return output / self.time_left(t).clamp(min=_ENDPOINT_FIELD_FLOOR)
        return output

    def direction(
        self, network: Callable[..., Tensor], x: Tensor, t: Time, conditions: Conditions
    ) -> Tensor:
        """What a solver steps along."""
        return self.path.generator(x, self.output(network, x, t, conditions))

    def errors(self, x0: Tensor, x1: Tensor, t: Tensor, conditions: Conditions) -> Tensor:
        """Each pair's mean squared error at time t of its curve."""
        x, target = self.path.interpolate(x0, conditions.hide(x1, x0), t)
        output = self._predict(self.call_model, x, t, conditions)
        if self.prediction == "endpoint":
            left = self.time_left(t)
            output, target = (
                a / left.clamp(min=_ENDPOINT_LOSS_FLOOR) for a in (output, left * target)
            )
        return conditions.average((output - target).square())
