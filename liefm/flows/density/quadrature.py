"""One step of a solver that also integrates the field's divergence."""

from collections.abc import Callable, Sequence
from typing import Any

from liefm.solvers import Scheme

Probed = tuple[Any, Any]  # the field and its divergence


def step_with_integral(
    scheme: Scheme,
    field: Callable[[Any, Any], Any],
    probe: Callable[[Any, Any], Probed],
    move: Callable[[Any, Any, Any], Any],
    x: Any,
    first: Probed | None,
    times: Sequence[Any],
    dt: Any,
) -> tuple[Any, Probed | None, Any]:
    """The next state, what `probe` gives there, and the divergence's integral over the step.

    `first` is what `probe` gives at x. Only a scheme with `halfway` takes it and hands it on.
    States are tensors, or arrays of traced numbers.
    """
    slopes: list[Any] = []
    terms: list[Any] = []

    def direction(state: Any, t: Any) -> Any:
        if first and not slopes:
            v = first[0]
        elif scheme.weights and (weight := scheme.weights[len(slopes)]):
            v, divergence = probe(state, t)
            terms.append(weight * divergence)
        else:
            v = field(state, t)
        slopes.append(v)
        return v

    end = scheme.step(direction, move, x, times, dt)
    if not (first and scheme.halfway):
        return end, None, dt * sum(terms)
    middle = probe(scheme.halfway(move, x, slopes, dt), times[1])[1]
    last = probe(end, times[-1])
    return end, last, dt * ((first[1] + 4 * middle + last[1]) / 6)
