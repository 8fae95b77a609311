"""Carries states along a vector field, and integrates its divergence on the way."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from liefm.flows.compiled.cpu import native_solver
from liefm.flows.conditions import Conditions
from liefm.flows.density.quadrature import step_with_integral
from liefm.flows.field import Network, VectorField, call_fused
from liefm.flows.sample import graphs
from liefm.geometry.base import Time
from liefm.nn.inference import LinearisedNetwork, can_fuse
from liefm.nn.networks import MLP
from liefm.solvers import Scheme

_STEPS_FOR_A_GRAPH = 4  # capturing one step costs as much as running two


def _probes(field: VectorField, x: Tensor, random: Tensor | None) -> Iterable[Tensor]:
    """Directions p such that the sum of `p' J p` is the trace of J, or estimates it."""
    if random is not None:
        return random.unbind()
    if (basis := field.path.basis(x.detach())) is not None:
        return basis.unbind(-2)
    indices = torch.arange(field.path.directions, device=x.device)
    # One at a time, as all of them together grow with the square of the dimension.
    return ((indices == i).to(x.dtype).expand(len(x), -1) for i in range(len(indices)))


class DivergenceSolver:
    """One solve along `times`, for any number of batches of at most `rows` states."""

    def __init__(
        self, field: VectorField, scheme: Scheme, times: Sequence[float], rows: int
    ) -> None:
        self.field, self.scheme, self.times = field, scheme, times
        self.rows = rows
        self.is_fusible = can_fuse(field.model, field.placement) and not torch.is_grad_enabled()
        self.native = native_solver(field, scheme, times, True) if self.is_fusible else None
        long_enough = bool(scheme.halfway) and len(times) > _STEPS_FOR_A_GRAPH
        self.replays = (
            long_enough and self.is_fusible and field._is_plain and graphs.can_capture(field)
        )

    @cached_property
    def network(self) -> Network:
        field, stages = self.field, self.scheme.all_stage_times(self.times)
        if self.is_fusible and not self.replays:
            assert isinstance(field.model, MLP)
            return partial(call_fused, LinearisedNetwork(field.model, stages, self.rows))
        return field.call_model

    def _with_divergence(
        self, x: Tensor, t: Time, conditions: Conditions, random: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The group's own motions keep the measure, so the divergence is a trace along them."""
        field, differentiable = self.field, torch.is_grad_enabled()
        with torch.enable_grad():
            nudge = x.new_zeros(*x.shape[:-1], field.path.directions, requires_grad=True)
            v = field.direction(self.network, field.path.move(x, nudge, 1.0), t, conditions)
        divergence = v.new_zeros(v.shape[:-1]) + field.path.frame_divergence(v)
        for probe in _probes(field, x, random) if v.requires_grad else ():
            (row,) = torch.autograd.grad(
                v,
                nudge,
                probe,
                retain_graph=True,
                create_graph=differentiable,
                materialize_grads=True,
            )
            divergence = divergence + (row * probe).sum(-1)
        return v if differentiable else v.detach(), divergence

    def _field_and_probe(self, conditions: Conditions, random: Tensor | None) -> tuple[Any, Any]:
        return (
            partial(self.field.direction, self.network, conditions=conditions),
            partial(self._with_divergence, conditions=conditions, random=random),
        )

    def _packed_step(self, carried: Tensor, clock: Tensor, *conditions: Tensor | None) -> Tensor:
        """A step whose stage times and length are in `clock`, so that one graph serves all steps.

        `carried` has the state, the field, the divergence and its integral, side by side.
        """
        path, (*times, dt) = self.field.path, clock.unbind()
        x, v, numbers = carried.split([path.size, path.directions, 2], 1)
        x, last, gain = step_with_integral(
            self.scheme,
            *self._field_and_probe(Conditions(*conditions), None),
            path.mover(self.scheme),
            x,
            (v, numbers[:, 0]),
            [t.expand(len(x)) for t in times],
            dt,
        )
        assert last
        return torch.column_stack([x, *last, numbers[:, 1] + gain])

    def _replayed(self, x: Tensor, conditions: Conditions) -> tuple[Tensor, Tensor]:
        ends = pairwise(
            [self.times[0], *self.times]
        )  # a step of length 0 finds the first divergence
        clocks = [[*self.scheme.stage_times(start, end), end - start] for start, end in ends]
        carried = torch.cat([x, x.new_zeros(len(x), self.field.path.directions + 2)], 1)
        integrals, key = x.new_empty(len(clocks), len(x)), graphs.whereabouts(self.field)
        for i, clock in enumerate(torch.tensor(clocks, device="cpu").to(x, non_blocking=True)):
            given = [carried, clock, conditions.context, conditions.mask]
            carried = graphs.replay(
                self.field, "density", key, lambda: (self._packed_step, []), given, []
            )
            integrals[i] = carried[:, -1]
        return carried[:, : x.shape[1]], integrals

    def __call__(
        self, x: Tensor, conditions: Conditions, random: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The state at the last time, and (times, rows): the divergence's integral up to each time.

        `random` holds directions that estimate the divergence, which is otherwise exact.
        """
        if self.native and conditions.mask is None and random is None:
            table = x.new_zeros(self.native.steps + 1, len(x))
            return self.native(x, table[1:]), table[-len(self.times) :]
        scheme, move = self.scheme, self.field.path.mover(self.scheme)
        if self.replays and random is None:
            return self._replayed(x, conditions)
        plain, probe = self._field_and_probe(conditions, random)
        integrals = [x.new_zeros(len(x))]
        first = probe(x, self.times[0]) if scheme.halfway else None
        for start, end in pairwise(self.times):
            times, dt = scheme.stage_times(start, end), end - start
            x, first, gain = step_with_integral(scheme, plain, probe, move, x, first, times, dt)
            integrals.append(integrals[-1] + gain)
        return x, torch.stack(integrals)
