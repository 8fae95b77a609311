"""CUDA graphs of a tile's solve, kept for a flow's later calls.

Destroying a graph while another is being captured voids that capture. So graphs are captured,
replayed and dropped under one lock, and garbage collection waits for a capture to end.
"""

import gc
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor, nn

from liefm.flows.conditions import Conditions
from liefm.nn.inference import FusedNetwork

Solve = Callable[[Tensor, Conditions], Tensor]

_lock = threading.Lock()
_graphs: dict[int, "_Graph"] = {}  # the latest of each living flow, by its id
_orphans: list["_Graph"] = []  # those whose flow died when they could not be dropped


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    """One for all captures, as cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream(device)


@contextmanager
def _no_collection() -> Iterator[None]:
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _drop(flow: int) -> None:
    """Called wherever a flow dies, which may be in the middle of any thread's capture."""
    _orphans.append(_graphs.pop(flow))
    if _lock.acquire(blocking=False):
        try:
            if not torch.cuda.is_current_stream_capturing():
                _orphans.clear()
        finally:
            _lock.release()


class _Graph:
    """It holds the tensors that its kernels read and write, and no flow, which can therefore die."""

    def __init__(self, key: object, replay: "Replay", given: list[Tensor | None]) -> None:
        network = replay.network.copy()  # later calls put their own weights in it
        solve = replay.solver_for(network)
        self.key, self.weights, self.user = key, network.tensors(), replay.token
        self.inputs = [
            x if x is None else x.clone(memory_format=torch.contiguous_format) for x in given
        ]
        x, context, mask = self.inputs
        assert x is not None
        self.graph, self.done = torch.cuda.CUDAGraph(), torch.cuda.Event()
        side = _stream(x.device)
        side.wait_stream(torch.cuda.current_stream())
        # `torch.cuda.graph` would wait for the device, and empty the caller's allocator cache.
        with torch.cuda.stream(side), _no_collection():
            solve(x, Conditions(context, mask))  # compiles the kernels, which a capture cannot
            self.graph.capture_begin(capture_error_mode="thread_local")
            try:
                self.output = solve(x, Conditions(context, mask))
            finally:
                self.graph.capture_end()
        self.done.record(side)

    def run(self, replay: "Replay", given: list[Tensor | None]) -> Tensor:
        stream = torch.cuda.current_stream()
        stream.wait_event(self.done)  # the last replay may be on another thread's stream
        pairs = list(zip(self.inputs, given, strict=True))
        if self.user is not replay.token:
            pairs += zip(self.weights, replay.network.tensors(), strict=True)
        for kept, new in pairs:
            if kept is not None and new is not None:
                kept.copy_(new)
        self.user = replay.token
        self.graph.replay()
        result = self.output.clone()
        self.done.record(stream)
        return result

    def __del__(self) -> None:
        if hasattr(self, "output"):  # its memory must not be reused while a replay is running
            self.done.synchronize()


class Replay:
    """One call's solve, which runs each full tile from the flow's graph.

    `key` is everything that the graph's kernels depend on, but for the values in `network`.
    """

    def __init__(
        self,
        solver_for: Callable[[FusedNetwork], Solve],
        network: FusedNetwork,
        flow: nn.Module,
        key: object,
    ) -> None:
        self.solver_for, self.network, self.flow, self.key = solver_for, network, flow, key
        self.token = object()  # tells a graph whose weights it holds

    def __call__(self, x: Tensor, conditions: Conditions) -> Tensor:
        if len(x) != self.network.plan.rows or torch.cuda.is_current_stream_capturing():
            return self.solver_for(self.network)(x, conditions)
        given, flow = [x, conditions.context, conditions.mask], id(self.flow)
        key = (self.key, *(a if a is None else (a.shape, a.dtype) for a in given))
        # Later calls write to a graph's tensors, so those must not be made in inference mode.
        with _lock, torch.cuda.device(x.device), torch.inference_mode(False), torch.no_grad():
            _orphans.clear()
            known = flow in _graphs
            if not known or _graphs[flow].key != key:
                _graphs[flow] = _Graph(key, self, given)
            if not known:
                weakref.finalize(self.flow, _drop, flow).atexit = False
            return _graphs[flow].run(self, given)
