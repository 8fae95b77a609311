"""A network and a method, joined into a vector field and its regression loss."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn

from liefm.checks import check_choice, check_count
from liefm.flows.conditions import Conditions, Context, map_tensors, tensors_in
from liefm.flows.paths.centred import CentredPowerPath
from liefm.flows.paths.choice import METHODS, path_for
from liefm.flows.paths.curved import OnSL2
from liefm.flows.paths.frame import Frame, Freedom, is_on
from liefm.flows.paths.given_noise import GivenNoise
from liefm.flows.paths.power import PowerPath
from liefm.flows.paths.product import ProductPath
from liefm.flows.paths.warped import Warped
from liefm.flows.schedule import Schedule
from liefm.geometry.base import Space, Time
from liefm.nn.default import default_network
from liefm.nn.inference import FusedNetwork
from liefm.nn.traits import Traits, check_context_size, declared, traits_of

# (features, time, conditions) -> output
Network = Callable[[Tensor, float, Conditions], Tensor]

# A predicted endpoint gives the velocity `offset / (1 - t)`. These bound the divisor.
_ENDPOINT_LOSS_FLOOR = 0.1
_ENDPOINT_FIELD_FLOOR = 1e-3
_ENCODED_TOGETHER = 1024  # contexts, outside training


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
    learned_null: Tensor  # whether it was trained with context dropout

    def __init__(
        self,
        space: Space,
        method: str | None,
        model: nn.Module | None,
        context: int,
        encoder: nn.Module | None,
        noise: Any,
        warp: Any,
        prediction: str,
    ) -> None:
        super().__init__()
        check_choice("Flow", "method", method, (None, *METHODS))
        check_choice("Flow", "prediction", prediction, ("velocity", "endpoint"))
        for name, module in (("model", model), ("encoder", encoder)):
            if module is not None and not isinstance(module, nn.Module):
                raise TypeError(
                    f"Flow: {name} must be a torch.nn.Module, got {type(module).__name__}"
                )
        self.space, self.prediction = space, prediction
        self._choices, self.checked = (method, noise, warp), set[str]()
        self.register_buffer("placement", torch.zeros(()), persistent=False)
        # The path's sizes decide the network, whose traits then decide the path's frames.
        sizes = path_for(space, method, noise, warp=warp)
        self.method, features = sizes.name, sizes.features
        self._has_default_network = model is None
        if model is None:
            outputs = features if prediction == "endpoint" else sizes.outputs
            context = check_count("Flow", "context", context, 0)
            dimension = sizes.directions if sizes.why_no_density() else space.dim
            # An endpoint needs the place itself to many digits, where a grid holds small changes.
            # On SL(2), a narrow network loses the tails of widely spread data.
            may_grid = prediction == "velocity" and not isinstance(sizes, OnSL2)
            model = default_network(features, outputs, context, dimension if may_grid else None)
        self.model, traits = model, traits_of(model, features)
        self.encoder, self.context_size = encoder, traits.context or 0
        if traits.features not in (None, features):
            raise ValueError(
                f'Flow: method "{self.method}" on {space.name} has {features} features, '
                f"but the network takes {traits.features}"
            )
        self.schedule = Schedule(traits.resolution, prediction == "endpoint")
        for flag in ("was_adapted", "was_rectified", "learned_null"):
            self.register_buffer(flag, torch.zeros(()))
        if weights := [p for p in model.parameters() if p.is_floating_point()]:
            dtype = torch.promote_types(weights[0].dtype, torch.float32)
            for name, buffer in self.named_buffers(recurse=False):
                setattr(self, name, buffer.to(weights[0].device, dtype))
            self.schedule.to(self.placement)
        freedom = Freedom(separate=traits.separate, reshape=traits.reshape)
        self.build_frames(freedom, self.context_size if encoder is None else 0)

    def build_frames(self, freedom: Freedom, context: int) -> None:
        """Makes the path and its frames, and one for a context of that many numbers."""
        (method, noise, warp), endpoint = self._choices, self.prediction == "endpoint"
        self.freedom = freedom
        self.path = path_for(self.space, method, noise, freedom, endpoint, warp).to(self.placement)
        self.has_given_noise = any(isinstance(part, GivenNoise) for part in self.path.modules())
        self.context_frame = (
            Frame(context, Freedom(separate=True)).to(self.placement) if context else None
        )

    @property
    def _is_plain(self) -> bool:
        """Whether the network gives the velocity of its path's curves, with nothing in between."""
        changed = any(isinstance(part, Warped | CentredPowerPath) for part in self.path.modules())
        return self.prediction == "velocity" and not changed

    @property
    def takes_any_length(self) -> bool:
        """Whether the space is a power whose copies share a frame, and a network of the user's own."""
        shared = isinstance(self.path, PowerPath) and self.path.shared
        return shared and declared(self.model).features is None

    def resized(self, length: int) -> Self:
        """This flow on a power, for chains of `length` copies. It shares the weights and the frame.

        Calls that are given points or a mask do this themselves. It needs a network of your own.
        """
        if not self.takes_any_length or not isinstance(self.path, PowerPath):
            raise ValueError(
                "resized: only a Power with a network of your own, and noise for one copy, "
                "takes any length. Use a mask for shorter chains"
            )
        flow = copy.copy(self)
        path = self.path.resized(check_count("resized", "length", length))
        flow.space, flow._modules = path.space, self._modules | {"path": path}
        return flow

    def sized_for(self, points: object, mask: object = None) -> Self:
        """This flow, resized if it can be to the length of the points, or else of the mask."""
        x, rank = (mask, 1) if points is None else (points, len(self.space.shape))
        if not isinstance(x, Tensor) or x.dim() < rank or x.shape[-rank] == self.path.copies:
            return self
        return self.resized(x.shape[-rank]) if self.takes_any_length else self

    def note_checked(self, check: str) -> None:
        """Notes a check that one batch is enough for. A compiled call makes it every time, as a
        change here would compile everything again."""
        if not torch.compiler.is_compiling():
            self.checked.add(check)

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

    @property
    def measures_context(self) -> bool:
        return self.context_frame is not None

    def context_rows(self, context: Context) -> Tensor | None:
        """The context as its frame takes it. A wrapper's may be of another size, and has no frame."""
        frame = self.context_frame
        if not (frame and isinstance(context, Tensor)) or context.shape[1:].numel() != frame.size:
            return None
        return frame.exact(context).reshape(len(context), frame.size)

    def _check_context(self, context: Context) -> None:
        if (size := declared(self.model).context) is not None:
            check_context_size(size, context)

    def framed(self, conditions: Conditions) -> Conditions:
        """Checked conditions, as the encoder takes them, or else the network."""
        context, frame = conditions.context, self.context_frame
        if self.encoder is None:
            self._check_context(context)
        if frame and (rows := self.context_rows(context)) is not None:
            context = frame.encode(rows).view(context.shape)
        return Conditions(context, conditions.mask).to(self.placement)

    def encoded(self, conditions: Conditions) -> Conditions:
        """Framed conditions, as the network takes them."""
        if self.encoder is None:
            return conditions
        if (count := Conditions(conditions.context).count) is None:
            raise ValueError("this flow has an encoder, and so needs a context")
        size = max(count, 1) if self.encoder.training else _ENCODED_TOGETHER
        parts = [
            self.encoder(conditions.take(slice(first, first + size)).context)
            for first in range(0, max(count, 1), size)
        ]
        context = parts[0] if len(parts) == 1 else map_tensors(lambda *x: torch.cat(x), *parts)
        self._check_context(context)
        return Conditions(context, conditions.mask).check("the encoder", self.space, count)

    def prepared(self, conditions: Conditions) -> Conditions:
        """Checked conditions, as the network takes them."""
        return self.encoded(self.framed(conditions))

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
        x = self.path.centred(x, conditions.mask)
        features = self.path.observe(x)
        output = self._flat(network(conditions.hide(features), t, conditions), x)
        if self.prediction == "endpoint":
            output = self.path.offset(x, self.path.settle(conditions.hide(output, features)))
        return conditions.hide(self.path.centred_output(output, conditions.mask))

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
