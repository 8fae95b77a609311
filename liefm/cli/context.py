"""Turns --context into the numbers that a conditional model takes."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor

import liefm
from liefm.data.forms import point_names
from liefm.flows.flow import Flow


def names_of(flow: Flow) -> list[str]:
    """The model's context columns. One that was trained from Python has only their numbers."""
    count = getattr(flow.model, "config", {}).get("context", 0)
    names = flow.notes.get("context")
    if isinstance(names, list) and len(names) == count:
        return list(map(str, names))
    return [str(i + 1) for i in range(count)]


def _from_file(path: str, names: Sequence[str]) -> Tensor:
    space = liefm.Euclidean(len(names))
    columns = ",".join(f"x{i}={name.replace(',', ' ')}" for i, name in enumerate(names))
    try:
        return liefm.data.read(path, space, columns, torch.float64)
    except ValueError as error:
        with suppress(ValueError):  # a file that holds the context alone needs no headings
            found = liefm.data.read_dataset(path, space, dtype=torch.float64)
            if found.layout and found.layout.names == point_names(space):
                return found.points
        raise error from None


def _from_values(text: str, names: Sequence[str]) -> Tensor | None:
    items = [item.strip() for item in text.split(",")]
    if len(items) != len(names):
        return None
    pairs = (item.rpartition("=") for item in items)
    given = {
        (key.strip() or name).lower(): value
        for name, (key, _, value) in zip(names, pairs, strict=True)
    }
    try:
        values = [float(given[name.lower()]) for name in names]
    except (KeyError, ValueError):
        return None
    return torch.tensor([values], dtype=torch.float64) if all(map(math.isfinite, values)) else None


def values(flow: Flow, given: Sequence[str] | None) -> Tensor | None:
    """(C, len(names)): a row for each list of values, and for each row of each file."""
    names = names_of(flow)
    if not names:
        if given:
            raise ValueError("this model takes no context: train one with `liefm fit --context`")
        return None
    rows = []
    for text in given or [""]:
        row = _from_values(text, names)
        if row is None and not os.path.exists(text):
            example = ",".join(f"{name}=1.5" for name in names)
            raise ValueError(
                f"this model needs a value for each column of its context, as in --context "
                f"{example!r}, or a file with those columns{f', but got {text!r}' if text else ''}"
            )
        rows.append(_from_file(text, names) if row is None else row)
    return torch.cat(rows)
