"""Saves a run as it goes, and picks it up again."""

import hashlib
import os
import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from liefm.files import FilePath, require_writable
from liefm.flows import storage
from liefm.flows.flow import Flow
from liefm.flows.optimiser import Run

_SECONDS = 5.0


def digest(tensors: Sequence[object]) -> str:
    total = hashlib.sha256()
    for x in tensors:
        if isinstance(x, Tensor):
            total.update(x.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return total.hexdigest()


class Checkpoints:
    """`settings` are whatever must be the same for a resumed run to be the same run."""

    def __init__(
        self, path: FilePath, flow: Flow, run: Run, settings: dict[str, Any], resume: bool
    ) -> None:
        self.path, self.flow, self.run = path, flow, run
        self.settings = settings | flow.options | {"space": flow.space.name, "processes": run.world}
        self.due = time.monotonic()
        if not run.rank:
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
        for key, value in self.settings.items():
            if (earlier := description["run"]["settings"].get(key)) != value:
                was = "" if key == "data" else f" ({earlier}, now {value})"
                raise ValueError(f"fit: cannot resume {name}, a run with other {key}{was}")
        storage.restore(self.flow, weights)
        self.run.restore(tensors, description["run"]["history"])

    def __call__(self, urgent: bool) -> None:
        start = time.monotonic()
        if urgent or start >= self.due:
            tensors, history = self.run.state()
            storage.save(
                self.flow, self.path, (tensors, {"history": history, "settings": self.settings})
            )
            # A large model on a slow disk still spends under 5% of its time on this.
            self.due = start + max(_SECONDS, 20 * (time.monotonic() - start))
