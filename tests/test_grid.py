"""The hash-grid network: its lookup on every back end, and whole solves in one kernel."""

import copy
import itertools

import numpy as np
import pytest
import torch
from flows import blobs, grid_flow, randomised
from torch.testing import assert_close

import liefm
from liefm import Euclidean, Product, half_plane, so2, so3, sphere
from liefm.flows.compiled import cpu
from liefm.flows.train.smoothing import kernel_estimate
from liefm.kernels import backend
from liefm.nn.grid.lookup import PRIMES, lookup, plain_lookup


def operands(count, rows_of_levels, features=4):
    x, levels = 3 * torch.randn(count, features), torch.randint(5, (rows_of_levels, 4)).float()
    return x, levels, torch.randn(5, features + 1, 3), torch.randn(65, 4)


def by_the_definition(x, levels, axes, table):
    values = np.zeros((len(x), 4, 4))
    for point, slot, corner in itertools.product(range(len(x)), range(4), np.ndindex(2, 2, 2)):
        level = int(levels[point, slot])
        place = np.append(x[point].double(), 1) @ axes[level].double().numpy()
        (i, j, k), near = map(int, np.floor(place)), 1 - abs(place % 1 - corner)
        mixed = (j + corner[1]) * PRIMES[0] ^ (k + corner[2]) * PRIMES[1] ^ level * PRIMES[2]
        row = table[(i + mixed) % (len(table) - 1) + corner[0]]
        values[point, slot] += np.prod(3 * near**2 - 2 * near**3) * row.double().numpy()
    return torch.from_numpy(values).float()


@pytest.mark.parametrize(("count", "rows_of_levels"), [(37, 37), (37, 1), (1, 1), (0, 1)])
def test_the_lookup_and_its_gradients(device, count, rows_of_levels):
    given, g = operands(count, rows_of_levels), torch.randn(count, 4, 4)

    def results(function, x, levels, axes, table):
        values = function(x.requires_grad_(), levels, axes, table.requires_grad_())
        return [
            a.float().cpu() for a in (values, *torch.autograd.grad(values, (x, table), g.to(x)))
        ]

    got = results(lookup, *(a.to(device, copy=True) for a in given))
    assert_close(got, results(plain_lookup, *(a.double() for a in given)), atol=2e-4, rtol=0)
    x, levels, *rest = given
    assert_close(got[0], by_the_definition(x, levels.expand(count, 4), *rest), atol=1e-4, rtol=0)


def test_wild_points_and_levels_stay_inside_the_table(device):
    x, levels, axes, table = (a.to(device) for a in operands(4, 4))
    x[1], x[2, 0], levels[2], levels[3] = 1e30, torch.nan, torch.nan, 99
    values = lookup(x, levels, axes, table)
    assert_close(values[:1], plain_lookup(x[:1], levels[:1], axes, table), atol=1e-4, rtol=0)
    assert values[[1, 3]].abs().max() <= table.abs().max()


def test_second_derivatives_and_transforms():
    x, levels, axes, table = operands(5, 5)

    def derivatives(function):
        def total(x):
            return function(x, levels, axes, table).square().sum()

        hessian = torch.autograd.functional.hessian
        batched = torch.autograd.functional.jacobian(total, x, vectorize=True)
        return hessian(total, x), torch.func.grad(total)(x), batched

    assert_close(derivatives(lookup), derivatives(plain_lookup), atol=1e-2, rtol=1e-3)


@pytest.mark.parametrize(("count", "width", "depth"), [(700, 22, 4), (1, 64, 2), (0, 8, 3)])
def test_the_network_and_its_gradients_in_float32_and_float64(two_threads, count, width, depth):
    model = randomised(liefm.GridMLP(4, width, depth, outputs=5, context=2, cells=64), 0.5)
    given = torch.randn(count, 4), 0.5 * torch.rand(count), torch.randn(count, 2)

    def results(model, *given):
        y = model(*(a.requires_grad_() for a in given))
        inputs = [*given, *model.parameters()]
        first = torch.autograd.grad(y.sin().sum(), inputs, retain_graph=True)
        slope = torch.autograd.grad(y.sum(), given[0], create_graph=True)[0]
        second = torch.autograd.grad(slope.square().sum(), model.layers[0].weight)
        return [a.float() for a in (y, *first, *second)]

    want = results(copy.deepcopy(model).double(), *(a.double() for a in given))
    for name in backend.instruction_sets():
        with backend.use(name):
            assert_close(results(model, *given), want, atol=2e-4, rtol=1e-3)


CASES = [
    (sphere, None, "midpoint"),
    (so3, None, "rk4"),
    (half_plane, None, "euler"),
    (Product(so2, Euclidean(2)), None, "midpoint"),
    (liefm.torus(2), None, "midpoint"),
]


@pytest.mark.parametrize(("space", "method", "solver"), CASES, ids=str)
def test_one_kernel_gives_the_samples_and_densities_of_autograd(space, method, solver, monkeypatch):
    flow, calls, call = grid_flow(space, method), [], cpu.NativeSolver.__call__
    exact = copy.deepcopy(flow).double()
    monkeypatch.setattr(cpu.NativeSolver, "__call__", lambda *a: calls.append(1) or call(*a))
    points, want = flow.sample(61, 4, 0, solver=solver), exact.sample(61, 4, 0, solver=solver)
    assert_close(points, want.float(), atol=2e-4, rtol=2e-4)
    got, want = (f.log_prob(points, steps=3, solver=solver) for f in (flow, exact))
    assert_close(got, want.float(), atol=3e-3, rtol=1e-3)
    assert len(calls) == 2


def test_every_instruction_set_and_thread_count_agree(two_threads):
    flow = grid_flow(sphere, width=64)
    with backend.use("torch"):
        want = flow.sample(203, 3, 0)
    for name in backend.instruction_sets():
        with backend.use(name):
            assert_close(flow.sample(203, 3, 0), want, atol=1e-4, rtol=0)


def test_the_kernel_reads_todays_weights_and_frame():
    flow = grid_flow(so3)
    flow.sample(1)
    randomised(flow, 0.3).adapt(so3.exp(0.01 * torch.randn(100, 3)))
    with backend.use("torch"):
        want = flow.sample(9, 2, 0)
    assert_close(flow.sample(9, 2, 0), want, atol=1e-5, rtol=0)


def test_it_is_saved_and_loaded(tmp_path):
    flow = grid_flow(sphere)
    flow.save(tmp_path / "flow.safetensors")
    loaded = liefm.load(tmp_path / "flow.safetensors")
    assert torch.equal(loaded.sample(9, seed=0), flow.sample(9, seed=0))


@pytest.mark.parametrize("assign", [False, True])
def test_the_default_flow_takes_the_weights_of_a_fourier_network(assign):
    """That was the default on every space, so saved `state_dict`s hold it."""
    old = randomised(liefm.Flow(sphere, model=liefm.FourierMLP(3)).adapt(blobs(sphere, 99)))
    flow = liefm.Flow(sphere)
    optimiser = torch.optim.SGD(flow.parameters(), 0.1)
    flow.load_state_dict(copy.deepcopy(old.state_dict()), assign=assign)
    assert torch.equal(flow.sample(9, 2, 0), old.sample(9, 2, 0))
    flow.loss(blobs(sphere, 99)).backward()
    optimiser.step()
    assert torch.equal(flow.sample(9, 2, 0), old.sample(9, 2, 0)) == assign


@pytest.mark.parametrize("space", [sphere, so3, liefm.torus(2)], ids=str)
def test_steadied_targets_have_the_same_mean_and_less_variance(space):
    points, flow = space.uniform(300), liefm.Flow(space)
    path, states, rows = flow.path, flow.encode(points), torch.zeros(100_000, dtype=torch.long)
    x1, kernels = kernel_estimate(flow, states, 1.0)(path, states[rows], rows)
    x0, t = flow.draw_noise(len(rows)), torch.full((len(rows),), 0.97)
    (x, plain), steady = path.interpolate(x0, x1, t), kernels.steadied(path, x0, x1, t)[1]
    toward = torch.nn.functional.normalize(path.offset(x, states[rows]), dim=1)
    pulls = [(target * toward).sum(1).mean() for target in (plain, steady)]
    assert pulls[0] > 0.1
    assert_close(*pulls, atol=0.015, rtol=0)
    assert steady.square().mean() < 0.5 * plain.square().mean()
