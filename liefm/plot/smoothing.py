"""Turns a histogram into a smooth density that keeps its sharp features."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

Array = NDArray[Any]
Blur = Callable[[Array, float], Array]  # takes values on a grid, and a width in cells

_NARROWEST, _GROWTH = 0.7, 1.5  # of the kernels that are tried, in cells
_EXTRA = 1.25  # a picture is better a little smoother than the likeliest estimate
_REACH = 4  # how much wider than the typical kernel one in a sparse region can be


def _adaptive(counts: Array, sizes: Array, blur: Blur) -> Array:
    """Points for each unit of `sizes`, which is 1 for the largest cell.

    The typical kernel is the one with the best leave-one-out likelihood. By Abramson's rule, each
    cell's own is narrower where points are dense. So clusters stay sharp, and tails are smooth.
    """
    filled = counts > 0
    if not filled.any():
        return counts
    weights, background = counts[filled] / counts.sum(), 0.02 * counts.sum() / sizes.sum()
    scott = min(counts.shape) / 4 * counts.sum() ** (-1 / (counts.ndim + 4))
    widths = _NARROWEST * _GROWTH ** np.arange(1 + max(0, math.log(scott / _NARROWEST, _GROWTH)))
    # Dividing by the blurred sizes also makes up for what a kernel loses past an edge.
    rooms = [blur(sizes, width) for width in widths]
    pilots = [(blur(counts, w) / room)[filled] for w, room in zip(widths, rooms, strict=True)]

    def likelihood(k: int) -> float:
        own = (math.sqrt(2 * math.pi) * widths[k]) ** -counts.ndim
        return weights @ np.log((pilots[k] - own).clip(0) + background)

    best = max(range(len(widths)), key=likelihood)
    typical = np.exp(weights @ np.log(pilots[best]))
    wanted = _EXTRA * widths[best] * np.sqrt(typical / pilots[best]).clip(max=_REACH)
    density = np.zeros(counts.shape)
    for width, room, is_this in zip(widths, rooms, np.eye(len(widths)), strict=True):
        # A cell's points are shared between the two widths that are nearest to its own.
        share = np.zeros(counts.shape)
        share[filled] = np.interp(wanted, widths, is_this)
        if share.any():
            density += blur(share * counts, width) / room
    return density


def on_grid(counts: Array, periodic: Sequence[bool]) -> Array:
    """Points per cell, along one or two axes."""
    modes = ["wrap" if wraps else "constant" for wraps in periodic]
    return _adaptive(
        counts,
        np.ones(counts.shape),
        lambda x, width: ndimage.gaussian_filter(x, width, mode=modes),
    )


def on_globe(counts: Array) -> Array:
    """Points per steradian, from counts in square cells of latitude (rows) and longitude."""
    rows, columns = counts.shape
    cosine = np.sin((np.arange(rows) + 0.5) * math.pi / rows)[:, None]
    # How fast each wave along a parallel fades. Cells are narrower toward the poles.
    fading = (1 - np.cos(2 * math.pi * fft.rfftfreq(columns))) / cosine**2

    def blur(x: Array, width: float) -> Array:
        x = fft.irfft(fft.rfft(x) * np.exp(-fading * width**2))
        # Past a pole, a meridian goes on as the opposite one.
        meridians = np.concatenate([x, np.roll(x[::-1], columns // 2, 1)])
        return ndimage.gaussian_filter1d(meridians, width, 0, mode="wrap")[:rows]

    return _adaptive(counts, cosine * np.ones(columns), blur) * (rows / math.pi) ** 2
