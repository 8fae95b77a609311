"""A network and a method, joined into a vector field and its regression loss."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from liefm.flows.choice import METHODS, method_for
from liefm.flows.conditions import Conditions
from liefm.flows.curved import OnGroup
from liefm.flows.networks import DEFAULT_RESOLUTION, MLP, FourierMLP
from liefm.flows.resources import keep_heap
from liefm.geometry.base import Space, Time
from liefm.geometry.products import Power
from liefm.kernels.operands import check_count

# (features, time, conditions) -> output
Network = Callable[[Tensor, float, Conditions], Tensor]

# A predicted endpoint gives the velocity `offset / (1 - t)`. These bound the divisor.
_ENDPOINT_LOSS_FLOOR = 0.1
_ENDPOINT_FIELD_FLOOR = 1e-3


def check_choice(call: str, name: str, value: object, choices: tuple[str | None, ...]) -> None:
    if value not in choices:
        listed = ", ".join(f'"{c}"' for c in choices if c)
        raise ValueError(f"{call}: {name} must be one of {listed}, got {value!r}")


def crowd(u: Tensor, resolution: float) -> Tensor:
    """Times for u in [0, 1], evenly spaced in `log(1 - t + resolution)`."""
    if math.isinf(resolution):
        return u
    return 1 - resolution * torch.expm1((1 - u) * math.log1p(1 / resolution))


class VectorField(nn.Module):
    """The learned part of a flow. Training, sampling and likelihood are functions of one.

    `resolution` is the data's finest detail beside the noise's width, toward which times crowd.
    `distilled` is the number of Euler steps that a distilled flow was trained for, or 0.
    """

    like: Tensor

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
        keep_heap()
        self.space, self.prediction = space, prediction
        self.path = method_for(space, method, noise)
        self.method = self.path.name
        self.copies = (space.count,) if isinstance(space, Power) else ()
        self.outputs = self.path.size if prediction == "endpoint" else self.path.outputs
        copies = math.prod(self.copies)
        if isinstance(model, MLP) and model.features != copies * self.path.size:
            raise ValueError(
                f'Flow: method "{self.method}" on {space.name} has {copies * self.path.size} '
                f"features, but the network takes {model.features}"
            )
        if model is None:
            # Its own seed lets `fit(seed=)` alone repeat a run.
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                model = FourierMLP(
                    copies * self.path.size,
                    outputs=copies * self.outputs,
                    context=check_count("Flow", "context", context, 0),
                )
        self.model = model
        self.register_buffer("like", torch.zeros(()), persistent=False)
        self.adapted, self.distilled, self.rectified = False, 0, False
        self.resolution = DEFAULT_RESOLUTION if isinstance(model, FourierMLP) else math.inf
        weights = [p for p in model.parameters() if p.is_floating_point()]
        if weights:
            self.like = self.like.to(
                weights[0].device, torch.promote_types(weights[0].dtype, torch.float32)
            )
            self.path.to(self.like)

    def get_extra_state(self) -> Tensor:
        state = [self.adapted, self.rectified, self.distilled, self.resolution]
        return torch.tensor(state, dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        adapted, rectified, distilled, self.resolution = state.tolist()
        self.adapted, self.rectified, self.distilled = (
            bool(adapted),
            bool(rectified),
            int(distilled),
        )

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Evaluation mode, out of reach of any autocast around the call."""
        training = [m for m in self.modules() if m.training]
        for module in training:
            module.training = False
        try:
            with torch.autocast(self.like.device.type, enabled=False):
                yield
        finally:
            for module in training:
                module.training = True

    def grid(self, steps: int) -> list[float]:
        """The solver's times, from exactly 0 to exactly 1."""
        resolution = (
            min(self.resolution, 0.01) if self.prediction == "endpoint" else self.resolution
        )
        u = torch.arange(1, steps, dtype=torch.float64, device="cpu") / steps
        return [0.0, *crowd(u, resolution).tolist(), 1.0]

    def draw_noise(self, rows: int) -> Tensor:
        return self.path.noise(self.like.new_empty(rows, *self.copies, self.path.draws).normal_())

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

    def direction(self, network: Network, x: Tensor, t: float, conditions: Conditions) -> Tensor:
        """What a solver steps along."""
        output = self._predict(network, x, t, conditions)
        if self.prediction == "endpoint":
            output = output / max(1 - t, _ENDPOINT_FIELD_FLOOR)
        return self.path.generator(x, output)

    def errors(self, x0: Tensor, x1: Tensor, u: Tensor, conditions: Conditions) -> Tensor:
        """Each pair's mean squared error, at the time `crowd(u)` of its curve."""
        t = crowd(u, self.resolution).clamp(min=0.0)
        times = t.view(-1, *[1] * len(self.copies))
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
