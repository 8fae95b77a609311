"""What a flow is made of: its network and encoder, its path with the data's frame, and its schedule."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn

from liefm.checks import check_choice, check_count
from liefm.flows.conditions import Conditions, Context, map_tensors
from liefm.flows.paths.centred import CentredPowerPath
from liefm.flows.paths.choice import METHODS, path_for
from liefm.flows.paths.curved import OnSL2
from liefm.flows.paths.frame import Frame, Freedom, is_on
from liefm.flows.paths.given_noise import GivenNoise
from liefm.flows.paths.power import PowerPath
from liefm.flows.paths.product import ProductPath
from liefm.flows.paths.warped import Warped
from liefm.flows.schedule import Schedule
from liefm.geometry.base import Space
from liefm.nn.default import default_network
from liefm.nn.traits import Traits, check_context_size, declared, traits_of

_ENCODED_TOGETHER = 1024  # contexts, outside training


class FlowBase(nn.Module):
    """It turns points and contexts into what the network takes.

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
        """Whether the flow has taken a data set's frame."""
        return bool(is_on(self.was_adapted))

    @property
    def distilled(self) -> int:
        """The number of network evaluations that it was distilled to, or 0."""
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
        networks = (self.model,) if self.encoder is None else (self.model, self.encoder)
        training = [m for network in networks for m in network.modules() if m.training]
        for module in training:
            module.training = False
        try:
            with torch.autocast(self.placement.device.type, enabled=False):
                yield
        finally:
            for module in training:
                module.training = True
