"""How long to run a benchmark for."""

import statistics
import time
import timeit

import torch

_ROUND_SECONDS, _TOTAL_SECONDS = 1e-3, 0.02


def calibrated(f, device, quick=False):
    """A function that calls the warmed-up `f` for about a millisecond, its calls, and the rounds."""

    def repeat(calls):
        for _ in range(calls):
            f()
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    def seconds(calls):
        start = time.perf_counter()
        repeat(calls)
        return (time.perf_counter() - start) / calls

    once = seconds(1)
    if once < _ROUND_SECONDS:
        once = seconds(5)
    calls = max(1, round(_ROUND_SECONDS / once))
    rounds = 1 if quick or once > 2 else max(3, round(_TOTAL_SECONDS / (calls * once)))
    return lambda: repeat(calls), calls, rounds


def median_seconds(f, device):
    batch, calls, rounds = calibrated(f, device)
    return statistics.median(timeit.repeat(batch, number=1, repeat=rounds)) / calls
