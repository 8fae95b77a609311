"""A network and a method, joined into a vector field and its regression loss."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from liefm.checks import check_choice, check_count
from liefm.flows.conditions import Conditions
from liefm.flows.paths.choice import METHODS, path_for
from liefm.flows.paths.curved import OnGroup
from liefm.flows.paths.frame import Frame, Freedom, is_on
from liefm.flows.schedule import Schedule
from liefm.geometry.base import Space, Time
from liefm.geometry.products import Power, Product
from liefm.nn.inference import FusedNetwork
from liefm.nn.networks import DEFAULT_RESOLUTION, MLP, FourierMLP, default_network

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
        self.copies = (space.count,) if isinstance(space, Power) else ()
        self.register_buffer("placement", torch.zeros(()), persistent=False)
        plain, copies = path_for(space, method, noise), math.prod(self.copies)
        self.method = plain.name
        self.outputs = plain.size if prediction == "endpoint" else plain.outputs
        if isinstance(model, MLP) and model.features != copies * plain.size:
            raise ValueError(
                f'Flow: method "{self.method}" on {space.name} has {copies * plain.size} '
                f"features, but the network takes {model.features}"
            )
        if model is None:
            context = check_count("Flow", "context", context, 0)
            model = default_network(copies * plain.size, copies * self.outputs, context)
        self.model = model
        resolution = DEFAULT_RESOLUTION if isinstance(model, FourierMLP) else 0.0
        self.schedule = Schedule(resolution, prediction == "endpoint")
        for flag in ("was_adapted", "was_rectified"):
            self.register_buffer(flag, torch.zeros(()))
        if weights := [p for p in model.parameters() if p.is_floating_point()]:
            dtype = torch.promote_types(weights[0].dtype, torch.float32)
            for name, buffer in self.named_buffers(recurse=False):
                setattr(self, name, buffer.to(weights[0].device, dtype))
            self.schedule.to(self.placement)
        own, reshape = isinstance(model, MLP), isinstance(model, FourierMLP)
        freedom = Freedom(self.copies * own, bool(self.copies) and not own, own, reshape)
        # A subclass of MLP may read its context in a way of its own.
        context = model.inputs[2] if isinstance(model, FourierMLP) or type(model) is MLP else 0
        self.build_frames(method, noise, freedom, context)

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
    def frame(self) -> Frame | tuple[Frame, ...]:
        """The data's frame: its centre, its scales and the noise. A product has one for each factor."""
        frames = self.path.frames()
        return tuple(frames) if isinstance(self.path.space, Product) else frames[0]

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

    def framed(self, conditions: Conditions) -> Conditions:
        """Checked conditions, as the network takes them."""
        context, frame = conditions.context, self.context_frame
        if isinstance(self.model, MLP):
            self.model.check_context(context)
        if frame is not None and context is not None:
            context = frame.encode(context.reshape(len(context), frame.size)).view(context.shape)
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
        if isinstance(self.model, MLP):
            return max(self.model.config["width"], sum(self.model.inputs), 32)
        width = max(512, self.path.size) * math.prod(self.copies)
        return width if context is None else max(width, context[:1].numel() // 16)

    def draw_noise(self, rows: int) -> Tensor:
        return self.path.noise(
            self.placement.new_empty(rows, *self.copies, self.path.normals).normal_()
        )

    def total(self, values: Tensor, conditions: Conditions) -> Tensor:
        """Sums a number over the copies of a power that exist."""
        return conditions.hide(values).sum(-1) if self.copies else values

    def call_model(self, features: Tensor, t: Time, conditions: Conditions) -> Tensor:
        if not isinstance(t, Tensor):  # the default network embeds a shared time once
            t = features.new_full((1 if type(self.model) is FourierMLP else len(features),), t)
        return conditions.call(self.model, features, t)

    def _shaped(self, output: Tensor, x: Tensor) -> Tensor:
        numbers, copies = math.prod(output.shape[1:]), math.prod(self.copies)
        if output.shape[:1] == x.shape[:1] and numbers == copies * self.outputs:
            if output.dim() != 2 or self.copies:
                output = output.reshape(*x.shape[:-1], self.outputs)
            return output if output.dtype == x.dtype else output.to(x.dtype)
        if isinstance(self.path, OnGroup) and output.numel() == x.numel():
            group = self.path.space  # a network that keeps its input's size gives an algebra matrix
            return group.vee(output.reshape(*x.shape[:-1], *group.shape).to(x.dtype))
        raise ValueError(
            f"the model must give shape {(*x.shape[:-1], self.outputs)} "
            f"for x of shape {tuple(x.shape)}, got {tuple(output.shape)}"
        )

    def _predict(
        self, network: Callable[..., Tensor], x: Tensor, t: Time, conditions: Conditions
    ) -> Tensor:
        """The velocity in the network's units or, for an endpoint, the offset to it."""
        output = self._shaped(network(conditions.hide(self.path.observe(x)), t, conditions), x)
        if self.prediction == "endpoint":
            endpoint = self.path.settle(conditions.hide(output, self.path.observe(x)))
            output = self.path.offset(x, endpoint)
        return conditions.hide(output)

    def direction(
        self, network: Callable[..., Tensor], x: Tensor, t: Time, conditions: Conditions
    ) -> Tensor:
        """What a solver steps along."""
        output = self._predict(network, x, t, conditions)
        if self.prediction == "endpoint":
            if isinstance(t, Tensor):
                left: Time = (1 - self.by_copy(t)).clamp(min=_ENDPOINT_FIELD_FLOOR).unsqueeze(-1)
            else:
                left = max(1 - t, _ENDPOINT_FIELD_FLOOR)
            output = output / left
        return self.path.generator(x, output)

    def by_copy(self, t: Tensor) -> Tensor:
        """(N,) times, in the rank of the states' batch."""
        return t.view(-1, *[1] * len(self.copies))

    def draw_times(self, rows: int) -> Tensor:
        return self.schedule.training_times(self.placement.new_empty(rows).uniform_())

    def errors(self, x0: Tensor, x1: Tensor, t: Tensor, conditions: Conditions) -> Tensor:
        """Each pair's mean squared error at time t of its curve."""
        times = self.by_copy(t)
        x, target = self.path.interpolate(x0, conditions.hide(x1, x0), times)
        output = self._predict(self.call_model, x, t, conditions)
        if self.prediction == "endpoint":
            left = (1 - times).unsqueeze(-1)
            output, target = (
                a / left.clamp(min=_ENDPOINT_LOSS_FLOOR) for a in (output, left * target)
            )
        return self.average((output - target).square().mean(-1), conditions)

    def average(self, values: Tensor, conditions: Conditions) -> Tensor:
        if conditions.mask is None:
            return values.mean(-1) if self.copies else values
        return self.total(values, conditions) / conditions.mask.sum(-1).clamp(min=1)
