"""The Triton sampler, in the interpreter or on a GPU, and what only a real GPU can show."""

import gc
import warnings
from concurrent.futures import ThreadPoolExecutor

import catalog
import pytest
import torch
from flows import grid_flow, plain_samples, randomised
from torch.testing import assert_close

import liefm
from liefm import Euclidean, half_plane, se2, so3, sphere
from liefm.codegen.triton import Tuning
from liefm.flows.sample.normals import normal_rows
from liefm.kernels import backend
from liefm.kernels import gpu as launcher

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("loads", [False, True])
@pytest.mark.parametrize("stores", [False, True])
def test_every_memory_layout(gpu, loads, stores, monkeypatch):
    monkeypatch.setattr(launcher, "tuning", Tuning(64, 2, loads, stores))
    for name in ("se3.retract", "so3.exp", "so3.to_wxyz", "half_plane.distance"):
        inputs = catalog.operands(name, (150,), device=gpu)
        with backend.use("torch"):
            want = catalog.values_and_gradients(name, inputs)
        assert_close(catalog.values_and_gradients(name, inputs), want)


@pytest.mark.parametrize(
    ("space", "method", "model", "solver", "launches"),
    [
        (sphere, "coordinates", lambda: liefm.MLP(3, 48, 4), "midpoint", 0),
        (so3, "ambient", lambda: liefm.MLP(9, 32, 2), "euler", 0),
        (sphere, "coordinates", lambda: liefm.MLP(3, 48, 3), "rk4", 36),
        (half_plane, "algebra", lambda: liefm.MLP(4, 300, 3), "midpoint", 18),
        (sphere, "invariant", lambda: liefm.FourierMLP(3, 40, 3), "midpoint", 18),
        (so3, "group", lambda: liefm.MLP(9, 24, 3, outputs=3), "midpoint", 18),
    ],
)
@pytest.mark.parametrize(("precision", "tolerance"), [("full", 1e-4), ("half", 1e-2)])
def test_triton_sampler(
    gpu, space, method, model, solver, launches, precision, tolerance, monkeypatch
):
    from liefm.nn import triton_layers

    calls, dense = [], triton_layers.dense
    monkeypatch.setattr(triton_layers, "dense", lambda *a: calls.append(1) or dense(*a))
    flow = randomised(liefm.Flow(space, method, model()))
    with backend.use("torch"):
        want = plain_samples(flow, 70, 3, 0, solver)
    got = flow.to(gpu).sample(70, 3, 0, solver=solver, precision=precision)
    assert_close(got.cpu(), want, atol=tolerance, rtol=tolerance)
    assert len(calls) == launches


@pytest.mark.parametrize(
    ("seed", "start", "width"), [(0, 0, 3), (2**127 + 2**63 + 5, 2**40, 19), (2**32 - 1, 7, 8)]
)
def test_noise_on_the_device_is_numpys(gpu, seed, start, width):
    got = normal_rows(seed, start, 300, width, gpu)
    assert_close(got.cpu(), normal_rows(seed, start, 300, width), atol=1e-6, rtol=1e-6)


@pytest.fixture
def launches(gpu, monkeypatch):
    """The names of the Triton kernels that are launched."""
    from triton.runtime import KernelInterface

    names, launcher = [], KernelInterface.__getitem__
    monkeypatch.setattr(
        KernelInterface,
        "__getitem__",
        lambda kernel, grid: names.append(kernel.fn.__name__) or launcher(kernel, grid),
    )
    return names


@pytest.mark.parametrize(
    ("space", "solver", "precision"),
    [
        (sphere, "midpoint", "half"),
        (so3, "midpoint", "full"),
        (half_plane, "euler", "full"),
        (se2, "euler", "full"),
        (liefm.torus(2), "euler", "full"),
    ],
    ids=str,
)
def test_one_launch_takes_a_seed_to_its_points(gpu, launches, space, solver, precision):
    with backend.use(backend.instruction_sets()[0]):
        flow = grid_flow(space)
        want = flow.sample(45, 2, 2**70, solver=solver)
    flow.to(gpu).sample(0, solver=solver)  # tracing the path computes a few constants
    launches.clear()
    chunks = flow.sample_chunks(45, 2, 2**70, chunk_size=30, solver=solver, precision=precision)
    tolerance = 1e-2 if precision == "half" else 2e-4
    assert_close(torch.cat(list(chunks)).cpu(), want, atol=tolerance, rtol=tolerance)
    assert launches == ["sample_kernel"] * 2


def test_a_wide_network_embeds_in_one_launch(gpu, launches):
    liefm.Flow(Euclidean(4)).to(gpu).sample(3, 1, 0, solver="euler")
    assert launches == ["normals_kernel", "waves_kernel", *["dense_kernel"] * 5]


@needs_cuda
@pytest.mark.parametrize("space", [sphere, half_plane, so3], ids=str)
def test_graph_replay_matches_the_cpu(space):
    flow, context = randomised(liefm.Flow(space, context=2)), torch.randn(2, 2)
    want = flow.sample(100_000, 2, 0, context=context)
    assert_close(
        flow.cuda().sample(100_000, 2, 0, context=context).cpu(), want, atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("context", [1, 16, 128])
@pytest.mark.parametrize("network", [liefm.MLP, liefm.FourierMLP])
def test_conditional_flows_in_half_precision(gpu, network, context):
    """These contexts give first layers of 5 to 384 inputs."""
    flow = randomised(liefm.Flow(sphere, model=network(3, 64, 3, context=context)), 1.0)
    rows, n = 1e5 + torch.randn(64, context), 50_000 if gpu.type == "cuda" else 20
    flow.adapt(sphere.uniform(64), rows)
    with backend.use("torch"):
        want = flow.sample(n, 2, 0, context=rows[:2])
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "sample")
        got = flow.to(gpu).sample(n, 2, 0, context=rows[:2], precision="half")
    assert_close(got.cpu(), want, atol=1e-2, rtol=0)


def test_an_overflow_in_half_precision_is_drawn_again(gpu):
    flow = randomised(liefm.Flow(Euclidean(2), model=liefm.MLP(2, 32, 3, context=1))).to(gpu)
    context = torch.tensor([1e5])
    with pytest.warns(RuntimeWarning, match="overflowed in half precision"):
        got = flow.sample(20, 2, 0, context=context, precision="half")
    assert_close(got, flow.sample(20, 2, 0, context=context))


@needs_cuda
def test_a_long_loop_of_samples():
    """Flows are made, changed and dropped among the calls, from two threads."""

    def loop(space):
        for _ in range(4):
            flow = liefm.Flow(space).cuda()
            for call in range(40):
                flow.load_state_dict(randomised(liefm.Flow(space)).state_dict())
                got = flow.sample(140_000, 1 + call // 20, 0)[:100]
                assert_close(got, flow.sample(100, 1 + call // 20, 0), atol=1e-4, rtol=1e-4)

    loop(half_plane)
    gc.collect()
    held = torch.cuda.memory_allocated()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(loop, [sphere, so3]))
    loop(half_plane)
    gc.collect()
    assert torch.cuda.memory_allocated() - held < 2**27  # each thread has a cuBLAS workspace


@needs_cuda
def test_a_flow_built_on_the_device_has_seeded_weights():
    with torch.device("cuda"):
        flow = liefm.Flow(sphere)
    assert flow.placement.is_cuda
    assert_close(flow.cpu().state_dict(), liefm.Flow(sphere).state_dict())


@needs_cuda
def test_training_and_likelihood_on_the_device():
    flow, points = liefm.Flow(sphere).cuda(), sphere.normalize(torch.randn(2000, 3) + 2)
    losses = liefm.fit(flow, points, 200).losses
    assert sum(losses[-20:]) < sum(losses[:20])
    assert_close(
        flow.log_prob(points[:50]).cpu(), flow.cpu().log_prob(points[:50]), atol=0.02, rtol=0
    )


@needs_cuda
def test_side_stream_graph_capture_and_no_synchronisation():
    g, v = so3.uniform(1000, device="cuda"), torch.randn(1000, 3, device="cuda")
    want, stream, graph = so3.retract(g, v, 0.5), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.cuda.stream(stream):
            side = so3.retract(g, v, 0.5)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    assert torch.equal(side, want)
    with torch.cuda.graph(graph):
        captured = so3.retract(g, v, 0.5)
    v.mul_(2)
    graph.replay()
    assert_close(captured, so3.retract(g, v, 0.5))


@needs_cuda
def test_tf32_and_autocast_change_nothing(monkeypatch):
    g = so3.uniform(1000, device="cuda")
    want = so3.compose(g, g)
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    with torch.autocast("cuda"):
        assert torch.equal(so3.compose(g, g), want)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_device_that_is_not_the_current_one():
    v = torch.randn(1000, 3)
    assert_close(so3.exp(v.to("cuda:1")).cpu(), so3.exp(v))
    assert torch.cuda.current_device() == 0


def test_deterministic_mode_sums_without_atomics(gpu, monkeypatch):
    inputs = catalog.operands("so3.act", [(), (300,)], device=gpu)
    want = catalog.values_and_gradients("so3.act", inputs)
    sources, jit = [], launcher.jit
    monkeypatch.setattr(launcher, "jit", lambda name, text: sources.append(text) or jit(name, text))
    launcher._kernel.cache_clear()
    monkeypatch.setattr(launcher, "tuning", Tuning())  # so that no binary is launched directly
    torch.use_deterministic_algorithms(True)
    try:
        assert_close(catalog.values_and_gradients("so3.act", inputs), want)
    finally:
        torch.use_deterministic_algorithms(False)
    assert len(sources) == 2
    assert "atomic" not in "".join(sources)
