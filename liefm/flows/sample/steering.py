"""What changes a sampler's course, and the solver that follows it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TypeVar

from torch import Tensor

from liefm.flows.conditions import Conditions
from liefm.flows.field import Network, VectorField
from liefm.flows.paths.frame import is_on
from liefm.flows.randomness import derived_seed
from liefm.flows.sample.noise import starting_states
from liefm.solvers import Scheme

# (states, time, conditions) -> the velocity in the network's units
Output = Callable[[Tensor, float, Conditions], Tensor]
# (states, the latest velocity, time) -> states
Correction = Callable[[Tensor, Tensor, float], Tensor]
F = TypeVar("F", bound=VectorField)


@dataclass(frozen=True)
class Tile:
    """Samples that are solved together, from number `first` on. `owners` numbers their conditions."""

    field: VectorField
    first: int
    owners: Tensor
    conditions: Conditions


class Steering:
    """One entry of `sample(steer=)`. Each method's default changes nothing."""

    _needs_gradient = False  # of the network, in its input

    def _sized(self, flow: F) -> F:
        """The flow, resized to the length of any chain that this holds."""
        return flow

    def _check(self, field: VectorField, conditions: Conditions) -> int | None:
        """Raises if it cannot steer this call. Returns how many conditions it has rows for, if any."""
        return None

    def _restarts(self, field: VectorField) -> list[float]:
        """The times to which finished samples are taken back by fresh noise, and solved again."""
        return []

    def _output(self, output: Output, tile: Tile) -> Output:
        """The velocity to follow in place of `output`."""
        return output

    def _anchor(self, tile: Tile) -> Tensor | None:
        """States, perhaps with NaN in them, that the first noise should be centred on."""
        return None

    def _correction(self, tile: Tile, noise: Tensor, latest: Tensor) -> Correction | None:
        """What follows each step of a pass that began with `noise`, after one that gave `latest`."""
        return None

    def _finish(self, tile: Tile, points: Tensor) -> Tensor:
        return points


def require_independent_noise(name: str, field: VectorField) -> None:
    """Fresh noise puts a sample back among the states of an earlier time only if training drew
    its noise without looking at the data."""
    if field.options["coupling"] == "ot" or is_on(field.was_rectified):
        raise ValueError(f'sample: {name} cannot steer a flow made by reflow or coupling="ot"')


def as_list(steer: Steering | Sequence[Steering]) -> list[Steering]:
    steering = list(steer) if isinstance(steer, Sequence) else [steer]
    for part in steering:
        if not isinstance(part, Steering):
            raise TypeError(
                f"sample: steer takes a Guidance, Tilt, Hold or Stochastic, or a list of them, "
                f"got {type(part).__name__}"
            )
    return steering


def condition_count(
    steering: list[Steering], field: VectorField, conditions: Conditions
) -> int | None:
    """Checks the steering, and returns the number of conditions that it and the call have."""
    counts = {conditions.count}
    for part in steering:
        if field.distilled:
            raise ValueError("sample: a distilled flow cannot be steered: use its teacher")
        counts.add(part._check(field, conditions))
    known = sorted(count for count in counts if count is not None)
    if len(known) > 1:
        raise ValueError(f"sample: the conditions and the steering differ in their rows: {known}")
    return known[0] if known else None


class SteeredSolver:
    """`passes` holds the times of each solve to t = 1. The first is the sampler's own."""

    def __init__(
        self,
        field: VectorField,
        steering: list[Steering],
        scheme: Scheme,
        times: list[float],
        seed: int,
    ) -> None:
        self.field, self.steering, self.scheme, self.seed = field, steering, scheme, seed
        self.needs_gradient = any(part._needs_gradient for part in steering)
        self.passes = [times] + [
            field.schedule.grid(max(2, sum(t > start for t in times)), start)
            for start in sorted(t for part in steering for t in part._restarts(field))
        ]

    def __call__(self, network: Network, noise: Tensor, tile: Tile) -> Tensor:
        """The points that these starting states lead to."""
        field, path, mask = self.field, self.field.path, tile.conditions.mask
        output: Output = partial(field.output, network)
        for part in self.steering:
            output = part._output(output, tile)
            if (anchor := part._anchor(tile)) is not None:
                noise = noise + path.centroid(anchor, mask)

        x = self._solve(output, tile, noise, noise, noise, self.passes[0])
        for number, times in enumerate(self.passes[1:]):
            seed = derived_seed(self.seed, number)
            noise = starting_states(field, seed, tile.first, len(x), mask) + path.centroid(x, mask)
            earlier = path.interpolate(noise, x, x.new_full((1,), times[0]))[0]
            x = self._solve(output, tile, earlier, noise, x, times)

        points = path.decode(x, confined=True)
        for part in self.steering:
            points = part._finish(tile, points)
        return points

    def _solve(
        self,
        output: Output,
        tile: Tile,
        x: Tensor,
        noise: Tensor,
        latest: Tensor,
        times: list[float],
    ) -> Tensor:
        path = self.field.path
        corrections = [part._correction(tile, noise, latest) for part in self.steering]
        velocity = x

        def direction(x: Tensor, t: float) -> Tensor:
            nonlocal velocity
            velocity = output(x, t, tile.conditions)
            return path.generator(x, velocity)

        for start, end in pairwise(times):
            x = self.scheme.solve(direction, path.mover(self.scheme), x, (start, end))
            for correct in filter(None, corrections):
                x = correct(x, velocity, end)
        return x
