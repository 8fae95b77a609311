"""Runs one of liefm's own networks for the sampler, with everything that can be fused, fused."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from liefm.flows.conditions import Conditions
from liefm.flows.networks import MLP, FourierMLP
from liefm.kernels.dense import Dense


def can_fuse(model: nn.Module, like: Tensor) -> bool:
    """False for a subclass, a changed layer or a hook, which might compute something else."""
    hooked = any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())
    return (
        isinstance(model, MLP)
        and type(model) in (MLP, FourierMLP)
        and all(type(layer) is nn.Linear for layer in model.layers)
        and not hooked
        and like.dtype == torch.float32
        and like.device.type in ("cpu", "cuda")
    )


class FusedNetwork:
    """A packed copy of a network's weights, for the given times alone.

    It lives for one call of `sample`, so it cannot go stale.
    """

    def __init__(self, model: MLP, times: Sequence[float], half: bool, rows: int) -> None:
        self.model, self.stages = model, {t: i for i, t in enumerate(times)}
        layers = [
            (layer.get_parameter("weight").float(), layer.get_parameter("bias").float())
            for layer in model.layers
        ]
        (weight, bias), *rest = layers
        state, time, context = weight.split(list(model.inputs), 1)
        # Time enters the first layer as a bias, computed once a stage.
        features, self.gains = model.embed_time(bias.new_tensor(times))
        self.biases = (features.double() @ time.double().T).float() + bias
        # A raw state would lose too many digits in half precision.
        exact_input = not isinstance(model, FourierMLP)
        first = Dense(torch.cat([state, context], 1), bias, True, half, rows, exact_input)
        self.layers = [
            first,
            *(Dense(w, b, i < len(rest), half, rows) for i, (w, b) in enumerate(rest, 1)),
        ]

    def __call__(self, features: Tensor, t: float, conditions: Conditions) -> Tensor:
        stage, model = self.stages[t], self.model
        h = features.reshape(len(features), model.features)
        h = model.embed_state(h, None if self.gains is None else self.gains[stage])
        if conditions.context is not None:
            h = torch.cat([h, model.embed_context(conditions.context)], 1)
        h = self.layers[0](h, self.biases[stage])
        for layer in self.layers[1:]:
            h = layer(h)
        return h
