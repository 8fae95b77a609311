"""Runs one of liefm's own networks for inference, with everything that can be fused, fused."""

import copy
from collections import deque
from collections.abc import Sequence
from typing import Any, Self, TypeGuard

import torch
from torch import Tensor, nn

from liefm.nn.dense import Dense, Plan
from liefm.nn.grid.network import GridMLP
from liefm.nn.networks import MLP, FourierMLP

_MOST_FUSED_FEATURES = 128  # beyond, the waves' angles are worth a matrix product


def can_fuse(model: nn.Module, like: Tensor) -> TypeGuard[MLP]:
    """False for a subclass, a changed layer or a hook, which might compute something else."""
    hooked = any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())
    return (
        isinstance(model, MLP)
        and type(model) in (MLP, FourierMLP, GridMLP)
        and all(type(layer) is nn.Linear for layer in model.layers)
        and not hooked
        and like.dtype == torch.float32
        and like.device.type in ("cpu", "cuda")
    )


@torch.no_grad()
def stage_tables(model: MLP, times: Sequence[float]) -> tuple[Tensor, Tensor | None]:
    """For each time, the first layer's bias with that time in it, and the state's gains."""
    weight, bias = (getattr(model.layers[0], name).float() for name in ("weight", "bias"))
    features, gains = model.embed_time(weight.new_tensor(times))
    of_time = weight.split(list(model.inputs), 1)[1]
    return (features.double() @ of_time.double().T).float() + bias, gains


class FusedNetwork:
    """A packed copy of a network's weights, for the given times alone.

    It lives for one call, so it cannot go stale.
    """

    def __init__(
        self, model: MLP, times: Sequence[float], half: torch.dtype | None, rows: int
    ) -> None:
        self.model, self.stages = model, {t: i for i, t in enumerate(times)}
        weights, biases = (
            [getattr(layer, name).detach().float() for layer in model.layers]
            for name in ("weight", "bias")
        )
        state, _, context = weights[0].split(list(model.inputs), 1)
        self.biases, self.gains = stage_tables(model, times)
        self.weights = [torch.cat([state, context], 1), *weights[1:]]
        self.plan = Plan.choose(state.device, rows, len(state), half)
        # If every layer's memory were free at once, malloc would return it to the system, and the
        # next layers would fault it in again. So the latest three stay held.
        self._recent: deque[Tensor] = deque(maxlen=3 if state.is_cpu else 0)
        raw = self.gains is None  # a raw state would lose too many digits in half
        self.layers = [
            Dense(w, b, i < len(weights) - 1, self.plan, raw and i == 0)
            for i, (w, b) in enumerate(zip(self.weights, biases, strict=True))
        ]

    def tensors(self) -> list[Tensor]:
        """All that a call reads, besides the model's buffers."""
        packed = [x for layer in self.layers for x in (layer.weight, layer.bias)]
        return [self.biases, *packed] + ([] if self.gains is None else [self.gains])

    def copy(self) -> Self:
        """The same network in tensors of its own. Otherwise some are the model's very weights."""
        return copy.deepcopy(self, {id(self.model): self.model})

    def _embedded(self, x: Tensor, gains: Tensor, alone: bool) -> Tensor:
        """What the first layer reads `alone` is written in that layer's precision."""
        model = self.model
        suits = self.plan.engine == "triton" and x.shape[1] <= _MOST_FUSED_FEATURES
        if not (suits and isinstance(model, FourierMLP)) or x.requires_grad:
            return model.embed_state(x, gains)
        from liefm.nn import triton_layers

        tables = [model.slopes, model.waves, model.phases, gains]
        return triton_layers.waves(x, tables, self.plan.dtype if alone else torch.float32)

    def __call__(self, features: Tensor, t: float, context: Tensor | None) -> Tensor:
        stage = self.stages[t]
        h = features.flatten(1)
        if self.gains is not None:
            h = self._embedded(h, self.gains[stage], alone=context is None)
        if context is not None:
            h = torch.cat([h, context.reshape(len(h), -1)], 1)
        return self.through_layers(h, self.biases[stage])

    def through_layers(self, h: Tensor, first_bias: Tensor) -> Tensor:
        for i, layer in enumerate(self.layers):
            self._recent.append(h)
            h = layer(h, None if i else first_bias)
        return h


class LinearisedNetwork(FusedNetwork):
    """The same in float32, with a first derivative in its input that is as cheap to take again.

    A divergence takes one for each direction. They must all be taken before the next call, which
    reuses the memory.
    """

    def __init__(self, model: MLP, times: Sequence[float], rows: int) -> None:
        super().__init__(model, times, None, rows)
        self.transposes = [
            Dense(w.T, w.new_zeros(w.shape[1]), False, self.plan) for w in self.weights
        ]
        self.slopes = self.biases.new_empty(len(self.layers) - 1, rows, self.biases.shape[1])
        self.ones = torch.ones_like(self.slopes[0])

    def through_layers(self, h: Tensor, first_bias: Tensor) -> Tensor:
        if h.requires_grad:
            return _Layers.apply(h, first_bias, self)
        return super().through_layers(h, first_bias)


class _Layers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, h: Tensor, first_bias: Tensor, network: LinearisedNetwork) -> Tensor:
        ctx.transposes, ctx.slopes = network.transposes, network.slopes[:, : len(h)].unbind()
        z = network.layers[0](h, first_bias, linear=True)
        for layer, slope in zip(network.layers[1:], ctx.slopes, strict=True):
            torch.ops.aten.silu_backward.grad_input(network.ones[: len(h)], z, grad_input=slope)
            z = layer(nn.functional.silu(z, inplace=True), linear=True)
        return z

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor, None, None]:
        g = cotangents[0].contiguous()
        for layer, slope in zip(ctx.transposes[:0:-1], reversed(ctx.slopes), strict=True):
            g = layer.scaled(g, slope)
        return ctx.transposes[0](g), None, None
