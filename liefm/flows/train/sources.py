"""Where `fit` gets its batches: from tensors in memory, from a data set, or from a loader."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, count
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from liefm.flows import distributed
from liefm.flows.conditions import Conditions
from liefm.flows.flow import Flow
from liefm.flows.randomness import seeded
from liefm.flows.storage import digest
from liefm.flows.train.batches import (
    Batch,
    batch_of,
    chain_lengths,
    checked,
    collated,
    from_numpy,
    joined,
)
from liefm.flows.train.smoothing import Kernels, Smoothing

_MOST_HELD_OUT = 2048
# Of data that is not in memory, about this much is read to take the frame from.
_FIRST_ROWS, _FIRST_NUMBERS = 20_000, 2**24


@dataclass(frozen=True)
class States:
    """A batch as a flow computes with it. `flow` has the batch's number of copies."""

    flow: Flow
    states: Tensor
    conditions: Conditions
    kernels: Kernels | None = None  # that the states were drawn from

    @staticmethod
    def of(flow: Flow, batch: Batch) -> "States":
        flow = flow.sized_for(batch.points)
        return States(flow, flow.encode(batch.points), flow.framed(batch.conditions))

    def __len__(self) -> int:
        return len(self.states)

    def take(self, rows: Tensor | slice) -> "States":
        return States(self.flow, self.states[rows], self.conditions.take(rows))


class Source(ABC):
    """`first` is the checked data that the frame is taken from: all of it, or its first batches."""

    first: Batch
    rounded: bool  # whether the points came as float32 or less
    has_context: bool
    rows: int | None = None  # None if that is not known beforehand

    def __init__(self, flow: Flow, batch_size: int) -> None:
        self.flow, self.batch_size = flow, batch_size

    def _read_first(self, batches: Iterable[Batch]) -> None:
        found, rows, numbers = [], 0, 0
        for batch in batches:
            self.rounded = getattr(batch.points, "dtype", None) != torch.float64
            batch = checked(self.flow, batch)
            rows, numbers = rows + len(batch), numbers + batch.numbers()
            # Only a context that gets a frame is measured. Others may be large, and differ in shape.
            context = batch.conditions.context if self.flow.measures_context else None
            self.has_context = batch.conditions.context is not None
            found.append(Batch(batch.points, replace(batch.conditions, context=context)))
            if rows >= _FIRST_ROWS or (numbers >= _FIRST_NUMBERS and rows >= 256):
                break
        if not found:
            raise ValueError("fit: the data has no points")
        self.first = joined(found)

    def _checked_states(self, batch: Batch) -> States:
        return States.of(self.flow, checked(self.flow, batch))

    def fingerprint(self) -> str:
        """Tells this data from other data, for a run that is resumed."""
        return digest([self.first.points, *self.first.conditions.tensors()])

    def split(self, held_out: int, seed: int) -> "Source | None":
        """Gives up that many rows, as a source of their own."""
        raise ValueError("fit: a loader cannot hold out a share: pass other data as `validation`")

    @abstractmethod
    def draw(self) -> States:
        """The next batch to train on. It may use the global generator."""

    @abstractmethod
    def everything(self) -> Iterable[States]:
        """All the rows, in an order that the global generator's seed fixes."""


def _some(rows: int, most: int, seed: int) -> Tensor:
    """At most that many different indices below `rows`, at random."""
    return torch.from_numpy(
        np.random.default_rng(seed).choice(rows, min(rows, most), replace=False)
    )


class InMemory(Source):
    """The points are encoded once, at their first use, when the flow has been adapted."""

    smoothing: Smoothing | None = None

    def __init__(self, flow: Flow, batch_size: int, batch: Batch) -> None:
        super().__init__(flow, batch_size)
        self.rounded = getattr(batch.points, "dtype", None) != torch.float64
        self.first = self._own = checked(flow, batch)
        self.rows, self.has_context = len(self.first), batch.conditions.context is not None

    def split(self, held_out: int, seed: int) -> "InMemory":
        generator = torch.Generator().manual_seed(seed)
        order = torch.randperm(len(self.first), generator=generator, device="cpu")
        self._own, self.rows = self.first.take(order[held_out:]), len(order) - held_out
        return InMemory(self.flow, self.batch_size, self.first.take(order[:held_out]))

    @cached_property
    def states(self) -> States:
        return States.of(self.flow, self._own)

    def draw(self) -> States:
        data = self.states
        rows = torch.randint(len(data), (self.batch_size,), device=data.states.device)
        batch = data.take(rows)
        if self.smoothing is None:
            return batch
        states, kernels = self.smoothing(data.flow.path, batch.states, rows)
        return replace(batch, states=states, kernels=kernels)

    def everything(self) -> list[States]:
        return [self.states]


class Indexed(Source):
    """A data set with a length, whose items are read when they are drawn.

    It may be too long for a table of its indices, so only those that are held out are listed.
    """

    rows: int

    def __init__(self, flow: Flow, batch_size: int, data: Any, only: Tensor | None = None) -> None:
        super().__init__(flow, batch_size)
        self.data, self.rows = data, len(data if only is None else only)
        self._only, self._skipped = only, torch.empty(0, dtype=torch.long, device="cpu")
        # If lengths differ, every batch gets a mask, even one whose lengths happen to agree.
        items = [data[i] for i in _some(len(data), 64, 0).tolist()]
        self._masked = len(chain_lengths(items, flow)) > 1
        some = _some(self.rows, _FIRST_ROWS, 0)
        self._read_first(self._read(rows) for rows in some.split(256) if len(rows))

    def _read(self, rows: Tensor) -> Batch:
        if self._only is None:  # row r is the r-th item that is not held out
            before = self._skipped - torch.arange(len(self._skipped), device="cpu")
            indices = rows + torch.searchsorted(before, rows, right=True)
        else:
            indices = self._only[rows]
        return collated([self.data[i] for i in indices.tolist()], self.flow, self._masked)

    def fingerprint(self) -> str:
        return f"{len(self.data)} items"  # they may be augmented, and differ at each reading

    def split(self, held_out: int, seed: int) -> "Indexed":
        self._skipped = _some(self.rows, held_out, seed).sort().values
        self.rows -= held_out
        return Indexed(self.flow, self.batch_size, self.data, self._skipped)

    def _states(self, rows: Tensor) -> States:
        return self._checked_states(self._read(rows))

    def draw(self) -> States:
        return self._states(torch.randint(self.rows, (self.batch_size,), device="cpu"))

    def everything(self) -> Iterator[States]:
        return map(self._states, torch.arange(self.rows, device="cpu").split(self.batch_size))


class Streamed(Source):
    """A loader, or anything else that gives batches. It is gone through again and again."""

    def __init__(self, flow: Flow, batch_size: int, loader: Iterable[Any]) -> None:
        super().__init__(flow, batch_size)
        self.loader, self._epochs, seen = loader, count(), list[Batch]()
        rest = self._one_pass()

        def remembered() -> Iterator[Batch]:  # a generator could not give these again
            for batch in rest:
                seen.append(batch)
                yield batch

        self._read_first(remembered())
        self._batches: Iterator[Batch] = chain(seen, rest)

    def _one_pass(self) -> Iterator[Batch]:
        return (x if isinstance(x, Batch) else batch_of(x) for x in self.loader)

    def fingerprint(self) -> str:
        return "a loader"

    def draw(self) -> States:
        if (batch := next(self._batches, None)) is None:
            sampler = getattr(self.loader, "sampler", None)
            # Without a new epoch, a DistributedSampler would shuffle only once.
            if sampler is not None and hasattr(sampler, "set_epoch"):
                sampler.set_epoch(next(self._epochs) + 1)
            self._batches = self._one_pass()
            if (batch := next(self._batches, None)) is None:
                raise ValueError("fit: the data ran out, and cannot be read again: use fewer steps")
        return self._checked_states(batch)

    def everything(self) -> Iterator[States]:
        return map(self._checked_states, self._one_pass())


def _source(flow: Flow, data: Any, conditions: Conditions, batch_size: int) -> Source:
    data = data.to_numpy() if hasattr(data, "to_numpy") else data  # a table is indexed by column
    if isinstance(data, Tensor | np.ndarray):
        parts = from_numpy((data, conditions.context, conditions.mask))
        return InMemory(flow, batch_size, Batch(parts[0], Conditions(*parts[1:])))
    if conditions.context is not None or conditions.mask is not None:
        raise ValueError(
            "fit: a data set or loader gives its own contexts and masks, with its points"
        )
    if type(data) is TensorDataset:
        return InMemory(flow, batch_size, batch_of(data.tensors))
    if isinstance(data, IterableDataset):
        data = DataLoader(data, batch_size, collate_fn=partial(collated, flow=flow))
    if (
        hasattr(data, "__getitem__")
        and hasattr(data, "__len__")
        and not isinstance(data, str | dict)
    ):
        return Indexed(flow, batch_size, data)
    if isinstance(data, Iterable) and not isinstance(data, str | dict):
        return Streamed(flow, batch_size, data)
    raise TypeError(
        f"fit: points must be a tensor, an array, a torch Dataset or a DataLoader, got {type(data)}"
    )


def _held_out(rows: int | None, share: float | None) -> int:
    if share is None:
        return min(rows // 20, _MOST_HELD_OUT) if rows and rows >= 400 else 0
    if not 0 <= share < 1:
        raise ValueError(f"fit: validation must be a share in [0, 1) or other points, got {share}")
    return math.ceil(share) if rows is None else min(math.ceil(share * rows), rows - 1)


def open_sources(
    flow: Flow, data: Any, conditions: Conditions, validation: Any, batch_size: int, seed: int
) -> tuple[Source, Source | None]:
    """What to train on, and what to validate on."""
    device = flow.placement.device
    with seeded(device, seed, distributed.join(device)[0], -2):  # a loader shuffles by that
        training = _source(flow, data, conditions, batch_size)
        if validation is None or isinstance(validation, Real):
            rows = _held_out(training.rows, None if validation is None else float(validation))
            return training, training.split(rows, seed) if rows else None
        if isinstance(validation, Iterator):
            raise TypeError("fit: validation is read many times, so it cannot be a generator")
        held = _source(flow, validation, Conditions(), batch_size)
    masks = conditions.mask is not None and held.first.conditions.mask is None
    if masks or held.has_context != training.has_context:
        raise ValueError(
            "fit: with a context or mask, validation must be a share of the points, or a data set "
            "that has them too"
        )
    return training, held
