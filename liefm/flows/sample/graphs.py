"""CUDA graphs of a tile's solve, or of one step of a density, kept for a flow's later calls.

Destroying a graph while another is being captured voids that capture. So graphs are captured,
replayed and dropped under one lock, and garbage collection waits for a capture to end.
"""

import gc
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from liefm.flows.conditions import Conditions
from liefm.flows.field import VectorField
from liefm.geometry import Euclidean, Space
from liefm.geometry.fused import Fused
from liefm.geometry.products import simple_factors
from liefm.geometry.tori import Circle
from liefm.nn.inference import FusedNetwork

Solve = Callable[[Tensor, Conditions], Tensor]
# Gives a function to capture, and copies of the weights that it reads.
Prepare = Callable[[], tuple[Callable[..., Tensor], list[Tensor]]]

_lock = threading.Lock()
_graphs: dict[tuple[int, str], "_Graph"] = {}  # the latest, by a living flow's id and the job
_orphans: list["_Graph"] = []  # those whose flow died when they could not be dropped


def _capturable(space: Space) -> bool:
    """A user's own space may wait for the device, which a graph cannot."""
    return all(isinstance(part, Euclidean | Circle | Fused) for part in simple_factors(space))


def can_capture(field: VectorField) -> bool:
    on_gpu = field.placement.is_cuda and not torch.cuda.is_current_stream_capturing()
    return on_gpu and _capturable(field.space)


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


def _drop(place: tuple[int, str]) -> None:
    """Called wherever a flow dies, which may be in the middle of any thread's capture."""
    _orphans.append(_graphs.pop(place))
    if _lock.acquire(blocking=False):
        try:
            if not torch.cuda.is_current_stream_capturing():
                _orphans.clear()
        finally:
            _lock.release()


class _Graph:
    """It holds the tensors that its kernels read and write, and no flow, which can therefore die."""

    def __init__(self, key: object, prepare: Prepare, given: list[Any]) -> None:
        function, self.weights = prepare()
        self.key, self.user = key, object()
        self.inputs = [
            x if x is None else x.clone(memory_format=torch.contiguous_format) for x in given
        ]
        self.graph, self.done = torch.cuda.CUDAGraph(), torch.cuda.Event()
        side = _stream(given[0].device)
        side.wait_stream(torch.cuda.current_stream())
        # `torch.cuda.graph` would wait for the device, and empty the caller's allocator cache.
        with torch.cuda.stream(side), _no_collection():
            function(*self.inputs)  # compiles the kernels, which a capture cannot
            self.graph.capture_begin(capture_error_mode="thread_local")
            try:
                self.output = function(*self.inputs)
            finally:
                self.graph.capture_end()
        self.done.record(side)

    def run(self, given: list[Any], weights: list[Tensor], user: object) -> Tensor:
        """`weights` are copied in, unless the last run was for the same `user`."""
        stream = torch.cuda.current_stream()
        stream.wait_event(self.done)  # the last replay may be on another thread's stream
        pairs = list(zip(self.inputs, given, strict=True))
        if self.user is not user:
            pairs += zip(self.weights, weights, strict=True)
        for kept, new in pairs:
            if kept is not None and new is not None:
                kept.copy_(new)
        self.user = user
        self.graph.replay()
        result = self.output.clone()
        self.done.record(stream)
        return result

    def __del__(self) -> None:
        if hasattr(self, "output"):  # its memory must not be reused while a replay is running
            self.done.synchronize()


def replay(
    flow: nn.Module,
    job: str,
    key: object,
    prepare: Prepare,
    given: list[Any],
    weights: list[Tensor],
    user: object = None,
) -> Tensor:
    """The prepared function of the `given` tensors, from the flow's graph for that job.

    `key` is all else that the graph's kernels depend on, but for the values in `weights`.
    """
    place = id(flow), job
    key = (key, *(x if x is None else (x.shape, x.dtype) for x in given))
    # Later calls write to a graph's tensors, so those must not be made in inference mode.
    with _lock, torch.cuda.device(given[0].device), torch.inference_mode(False), torch.no_grad():
        _orphans.clear()
        known = place in _graphs
        if not known or _graphs[place].key != key:
            _graphs[place] = _Graph(key, prepare, given)
        if not known:
            weakref.finalize(flow, _drop, place).atexit = False
        return _graphs[place].run(given, weights, user)


def whereabouts(flow: nn.Module) -> object:
    """Part of any key, as a graph's kernels read the flow's tensors where they lie."""
    return [(x.data_ptr(), x.shape) for x in chain(flow.buffers(), flow.parameters())]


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
        self.solver_for, self.network, self.flow = solver_for, network, flow
        self.key = key, whereabouts(flow)
        self.token = object()  # tells a graph whose weights it holds

    def __call__(self, x: Tensor, conditions: Conditions) -> Tensor:
        if len(x) != self.network.plan.rows or torch.cuda.is_current_stream_capturing():
            return self.solver_for(self.network)(x, conditions)
        given, weights = [x, conditions.context, conditions.mask], self.network.tensors()
        return replay(self.flow, "sample", self.key, self._prepare, given, weights, self.token)

    def _prepare(self) -> tuple[Callable[..., Tensor], list[Tensor]]:
        network = self.network.copy()  # later calls put their own weights in it
        solve = self.solver_for(network)
        return lambda x, *conditions: solve(x, Conditions(*conditions)), network.tensors()
