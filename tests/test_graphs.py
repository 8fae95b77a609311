"""The life of the sampler's CUDA graphs, with stand-ins that record and replay torch calls on the CPU."""

import contextlib
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import Mock

import pytest
import torch
from flows import randomised, small
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import liefm
from liefm import Euclidean, sphere
from liefm.flows.conditions import Conditions
from liefm.flows.sample import gpu as gpu_sampling
from liefm.flows.sample import graphs
from liefm.flows.sample import sampler as sampling


class Graph(TorchDispatchMode):
    """Like a real one, it replays the same operations on the same memory."""

    capturing, made, destroyed_in_capture = False, 0, 0

    def capture_begin(self, capture_error_mode):
        assert not Graph.capturing
        Graph.capturing, Graph.made, self.calls = True, Graph.made + 1, []
        assert not gc.isenabled()
        self.__enter__()

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        self.calls.append((partial(op, *arguments, **options), result := op(*arguments, **options)))
        return result

    def capture_end(self):
        self.__exit__(None, None, None)
        Graph.capturing = False

    def replay(self):
        for call, result in self.calls:
            for new, kept in zip(tree_leaves(call()), tree_leaves(result), strict=True):
                if new.data_ptr() != kept.data_ptr():
                    kept.copy_(new)

    def __del__(self):
        Graph.destroyed_in_capture += Graph.capturing


@pytest.fixture(autouse=True)
def stream_class(monkeypatch):
    streams = Mock()
    for name, stand_in in {
        "CUDAGraph": Graph,
        "Stream": streams,
        "Event": Mock(),
        "current_stream": Mock(),
        "stream": contextlib.nullcontext,
        "device": contextlib.nullcontext,
        "is_current_stream_capturing": lambda: False,
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setitem(sampling._ACTIVATIONS, "cpu", 8 * 48)
    Graph.made = Graph.destroyed_in_capture = 0
    yield streams
    graphs._stream.cache_clear()


def new_flow():
    return randomised(small(Euclidean(2), context=1))


def replaying(flow, steps=2):
    sampler = sampling.Sampler(flow, 15, Conditions(torch.arange(2.0)), steps, None, 0, "full")
    solver_for = partial(sampling._solver, flow, sampler.scheme, sampler.times)
    network = sampler.solve.args[-1].args[0]
    sampler.solve = gpu_sampling.replayed(solver_for, flow, network, sampler.scheme, sampler.times)
    return sampler


def plain(flow, steps=2):
    return flow.sample(15, steps, 0, context=torch.arange(2.0)).flatten(0, 1)


def test_a_graph_is_reused_with_each_calls_own_weights(stream_class):
    flow = new_flow()
    for _ in range(3):
        assert_close(replaying(randomised(flow)).draw(0, 30), plain(flow))
    assert Graph.made == 1
    assert_close(replaying(flow, 3).draw(0, 30), plain(flow, 3))
    assert (Graph.made, stream_class.call_count) == (2, 1)


def test_threads_take_turns():
    flows = [new_flow(), new_flow()]
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda flow: replaying(flow).draw(0, 30), flows * 10))
    assert_close(got, [plain(flow) for flow in flows] * 10)
    assert Graph.made == 2


def test_a_sampler_and_a_graph_die_with_no_garbage_collection():
    flow = new_flow()
    with graphs._no_collection():
        sampler = replaying(flow)
        sampler.draw(0, 30)
        watched = [weakref.ref(x) for x in (sampler, graphs._graphs[id(flow), "sample"].graph)]
        del sampler
        assert watched[0]() is None
        del flow
        assert watched[1]() is None


def test_no_graph_is_destroyed_inside_a_capture(monkeypatch):
    old, flow = [new_flow()], new_flow()
    replaying(old[0]).draw(0, 30)
    end = Graph.capture_end
    monkeypatch.setattr(Graph, "capture_end", lambda self: old.clear() or end(self))
    replaying(flow).draw(0, 30)
    assert (Graph.made, Graph.destroyed_in_capture, graphs._orphans) == (2, 0, [])


@pytest.mark.parametrize("network", [liefm.FourierMLP, liefm.GridMLP])
def test_one_graph_serves_every_step_of_a_density(network, monkeypatch):
    flow, context = small(sphere, network=network, context=1, width=8), torch.randn(5, 1)
    points = sphere.uniform(5)
    for steps in (4, 6):
        want = randomised(flow, 0.2).log_prob(points, context, steps=steps)
        with monkeypatch.context() as patch:
            patch.setattr(graphs, "can_capture", lambda field: True)
            assert_close(flow.log_prob(points, context, steps=steps), want, atol=1e-4, rtol=0)
    assert Graph.made == 1
