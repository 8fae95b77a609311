"""Saves a run as it goes, and picks it up again."""

import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from liefm.files import FilePath, require_writable
from liefm.flows import distributed, migration, storage
from liefm.flows.flow import Flow
from liefm.flows.train.loop import Run

_SECONDS = 5.0


def take_saved_network(path: FilePath, flow: Flow) -> None:
    """A run goes on with the default network that it began with, whose traits are its defaults."""
    if os.path.exists(path):
        migration.adopt_saved_default(flow, storage.read(path)[0])


class Checkpoints:
    """`settings` are whatever must be the same for a resumed run to be the same run.

    Resuming restores the flow at once, and the rest of the run in `follow`.
    """

    def __init__(self, path: FilePath, flow: Flow, settings: dict[str, Any], resume: bool) -> None:
        rank, world = distributed.join(flow.placement.device)
        self.path, self.flow, self.due = path, flow, time.monotonic()
        self.settings = settings | flow.options | {"space": flow.space.name, "processes": world}
        self.earlier: tuple[dict[str, Tensor], dict[str, Any]] | None = None
        if not rank:
            require_writable(path)
        if os.path.exists(path):
            if not resume:
                raise ValueError(
                    f"fit: {os.fspath(path)} holds an earlier run: resume it, or delete the file"
                )
            self._resume()

    def _resume(self) -> None:
        name = os.fspath(self.path)
        weights, tensors, description = storage.read(name)
        if not description["run"]:
            raise ValueError(f"fit: {name} is a finished model, not a checkpoint")
        for key, earlier in description["run"]["settings"].items():
            if (value := self.settings.get(key)) != earlier:
                was = "" if key == "data" else f" ({earlier}, now {value})"
                raise ValueError(f"fit: cannot resume {name}, a run with other {key}{was}")
        storage.restore(self.flow, weights)
        self.earlier = tensors, description["run"]["history"]

    def follow(self, run: Run) -> Callable[[bool], None]:
        """What saves `run`, if that is urgent or due."""
        if self.earlier:
            run.restore(*self.earlier)
        return partial(self._save, run)

    def _save(self, run: Run, urgent: bool) -> None:
        start = time.monotonic()
        if urgent or start >= self.due:
            tensors, history = run.state()
            storage.save(
                self.flow, self.path, (tensors, {"history": history, "settings": self.settings})
            )
            # A large model on a slow disk still spends under 5% of its time on this.
            self.due = start + max(_SECONDS, 20 * (time.monotonic() - start))
