"""liefm's networks: stacks of linear layers and SiLU, which the fused sampler knows how to run."""

import math
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from liefm.checks import check_count
from liefm.nn.linear import linear
from liefm.nn.traits import Traits, check_context_size

DEFAULT_RESOLUTION = 0.02
TIME_FEATURES = 16


def time_features(left: Tensor, resolution: Tensor) -> Tensor:
    """Sinusoids of the logarithm of the time that is `left`, (B, 1), down to `resolution`."""
    progress = torch.log1p(left / resolution) / torch.log1p(1 / resolution)
    counts = torch.arange(1, TIME_FEATURES // 2 + 1, device=left.device)
    angles = progress * counts * (math.pi / 2)
    return torch.cat([angles.sin(), angles.cos()], -1)


class MLP(nn.Module):
    """The paper's network: `depth` linear layers on the state, the time and any context.

    `model(x, t, context)` takes x (B, features), t (B,) or one time for all, and any context
    (B, context), and gives (B, outputs).

    Args:
        features: How many numbers of the state it reads.
        width: The size of each hidden layer.
        depth: The number of linear layers.
        outputs: How many numbers it gives, by default `features`.
        context: How many numbers of context it reads.

    Example:
        >>> liefm.MLP(9, 32, outputs=3)(torch.randn(5, 9), torch.rand(5)).shape
        torch.Size([5, 3])
    """

    FIRST_GAIN = 3.0

    def __init__(
        self,
        features: int,
        width: int = 512,
        depth: int = 5,
        *,
        outputs: int | None = None,
        context: int = 0,
    ) -> None:
        super().__init__()
        outputs = features if outputs is None else outputs
        sizes = {
            "features": features,
            "width": width,
            "depth": depth,
            "outputs": outputs,
            "context": context,
        }
        least = {"depth": 2, "context": 0}
        call = type(self).__name__
        self.config = {k: check_count(call, k, v, least.get(k, 1)) for k, v in sizes.items()}
        features, width, depth, outputs, context = self.config.values()
        self.features = features
        self.inputs = (*self._embedding_sizes(features), context)
        widths = [sum(self.inputs), *[width] * (depth - 1), outputs]
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(widths))
        # torch's default makes each layer's output a third of its input's, and bends the first
        # layer too gently to draw an edge.
        for i, layer in enumerate(self.layers):
            gain = self.FIRST_GAIN if i == 0 else 1.2 if i < depth - 1 else 0.1
            nn.init.normal_(layer.get_parameter("weight"), std=gain / math.sqrt(widths[i]))
        nn.init.normal_(self.layers[0].get_parameter("bias"), std=self.FIRST_GAIN / 2)
        self.traits = Traits(
            features,
            # A subclass may read its context in a way of its own.
            context=context if type(self) is MLP else None,
            width=max(width, widths[0], 32),
            learning_rate=min(5e-3, 1.28 / width),  # Adam's best rate falls with the width
            separate=True,
        )

    def _embedding_sizes(self, features: int) -> tuple[int, int]:
        return features, 1

    def embed_time(self, t: Tensor) -> tuple[Tensor, Tensor | None]:
        """For (B,) times: their features, and the gains of the state's features, if it has any."""
        return t.unsqueeze(-1), None

    def embed_state(self, x: Tensor, gains: Tensor | None) -> Tensor:
        return x

    def forward(
        self, x: Tensor, t: Tensor, context: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        """x is (B, features), or has that many numbers a row. t is (B,) or one time for all.

        A flow has already zeroed the entries that `mask` hides.
        """
        if math.prod(x.shape[1:]) != self.features:
            raise ValueError(f"this network takes shape (B, {self.features}), got {tuple(x.shape)}")
        check_context_size(self.inputs[2], context)
        times, gains = self.embed_time(t.to(x.dtype).reshape(-1))
        parts = [self.embed_state(x.reshape(-1, self.features), gains), times.expand(len(x), -1)]
        h = torch.cat(
            parts if context is None else [*parts, context.reshape(len(x), self.inputs[2])], -1
        )
        return self._through_layers(h)

    def _through_layers(self, h: Tensor) -> Tensor:
        for i, layer in enumerate(self.layers):
            h = linear(functional.silu(h) if i else h, layer)
        return h


class FourierMLP(MLP):
    """The default network where a grid does not suit. It reads the state through sinusoids from the
    data's whole extent down to its finest detail, and fades each in as the noise that remains falls
    below its wavelength.

    It is built and called as an `MLP` is, from x (B, features) and t (B,) to (B, outputs). Besides
    the features themselves it reads `waves` sinusoids, by default between 128 and 512.
    """

    FIRST_GAIN = 1.0
    FADE = 1.2  # frequency times remaining noise at which a wave has faded to 1/e
    _SLOW = 1 / 64  # a wave this slow passes a feature through as it is

    slopes: Tensor
    waves: Tensor
    phases: Tensor
    rates: Tensor
    gains: Tensor
    resolution: Tensor

    def __init__(
        self,
        features: int,
        width: int = 256,
        depth: int = 5,
        *,
        outputs: int | None = None,
        context: int = 0,
        waves: int | None = None,
    ) -> None:
        features = check_count("FourierMLP", "features", features)
        waves = min(max(256 - features, features), 512) if waves is None else waves
        self._waves = waves = check_count("FourierMLP", "waves", waves)
        super().__init__(features, width, depth, outputs=outputs, context=context)
        self.config["waves"] = waves
        shapes = {"slopes": (features,), "waves": (features, waves), "resolution": ()}
        shapes |= dict.fromkeys(("phases", "rates", "gains"), (features + waves,))
        for name, shape in shapes.items():
            self.register_buffer(name, torch.empty(shape))
        self.tune(torch.zeros(features), torch.ones(features), DEFAULT_RESOLUTION)
        self.traits = replace(
            self.traits,
            context=self.inputs[2],
            resolution=DEFAULT_RESOLUTION,
            reshape=True,
            shared_time=type(self) is FourierMLP,
        )

    def _damp_waves(self, share: float) -> None:
        """Keeps that share of the tuned waves' strength, and makes up for it in the features' own."""
        n = self.features
        self.gains[n:] *= share
        self.gains[:n] *= share + (1 - share) * math.sqrt(2 * len(self.gains) / n)

    def prepare_for_reflow(self, evaluations: int | None = None) -> None:
        """A straight flow decides at the start where a point ends, so it needs fine waves early."""
        self.rates /= 10

    def _embedding_sizes(self, features: int) -> tuple[int, int]:
        return features + self._waves, TIME_FEATURES

    @torch.no_grad()
    def tune(self, shift: Tensor, scale: Tensor, resolution: float) -> None:
        """Fits the waves to features `shift + scale * u`, with detail in u down to `resolution`."""
        n, count = self.features, self._waves
        shift, scale = shift.cpu().double(), scale.cpu().double()
        generator = torch.Generator().manual_seed(0)
        with torch.device("cpu"):
            pairs = (count + 1) // 2
            rates = torch.logspace(0.0, math.log10(max(1 / resolution, 2.0)), pairs)
            waves = functional.normalize(torch.randn(n, pairs, generator=generator), dim=0) * rates
            waves = (waves.repeat_interleave(2, 1)[:, :count] / scale.unsqueeze(1)).float()
            slopes = (self._SLOW / scale).float()
            quarters = torch.arange(count) % 2 * (math.pi / 2)
            for buffer, values in (
                (self.slopes, slopes),
                (self.waves, waves),
                (self.phases, torch.cat([-shift * slopes, quarters - shift @ waves.double()])),
                (
                    self.rates,
                    functional.pad(rates.repeat_interleave(2)[:count], (n, 0)) / self.FADE,
                ),
                (self.gains, functional.pad(torch.ones(count), (n, 0), value=1 / self._SLOW)),
            ):
                buffer.copy_(values.to(buffer.dtype))
            self.resolution.fill_(resolution)

    def embed_time(self, t: Tensor) -> tuple[Tensor, Tensor]:
        left = (1 - t).unsqueeze(-1)
        # Stopping the fade short of 0 keeps denormal numbers, which are slow, out of the layers.
        fade = (left * self.rates).clamp(max=4.0).square().neg().exp()
        return time_features(left, self.resolution), self.gains * fade

    def embed_state(self, x: Tensor, gains: Tensor | None) -> Tensor:
        assert gains is not None
        # Autocast and tf32 would lose the phase, and both leave float64 alone.
        dtype = torch.float64 if x.is_cuda or torch.is_autocast_enabled("cpu") else x.dtype
        slow, fast = self.phases[: self.features], self.phases[self.features :]
        fast = torch.addmm(fast.to(dtype), x.to(dtype), self.waves.to(dtype)).to(x.dtype)
        angles = torch.cat([torch.addcmul(slow, x, self.slopes), fast], 1)
        return angles.sin() * gains if torch.is_grad_enabled() else angles.sin_().mul_(gains)
