import math
import signal

import numpy as np
import pytest
import torch
from flows import blobs, small
from torch.testing import assert_close

import liefm
from liefm import Euclidean, Power, Product, half_plane, se2, se3, sl2, so2, so3, sphere
from liefm.flows.conditions import Conditions
from liefm.flows.paths.choice import METHODS
from liefm.flows.train.coupling import optimal_noise


def energy_distance(a, b):
    """Between two samples, as vectors."""
    a, b = a.flatten(1), b.flatten(1)
    return 2 * torch.cdist(a, b).mean() - torch.cdist(a, a).mean() - torch.cdist(b, b).mean()


def assert_learns(flow, points, steps=300, **options):
    space = flow.space
    before = energy_distance(flow.sample(500, seed=0), points[:500])
    liefm.fit(flow, points, steps, batch_size=256, learning_rate=5e-3, **options)
    samples = flow.sample(500, seed=0)
    assert space.contains(samples).all()
    assert energy_distance(samples, points[:500]) < min(0.03, before / 4) * math.sqrt(space.dim / 2)


@pytest.mark.parametrize("space", [sphere, half_plane, so3, sl2], ids=str)
@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns(space, method):
    assert_learns(small(space, method), blobs(space, 2000, 0.15, 0.5))


@pytest.mark.parametrize("space", [so2, se2, se3], ids=str)
def test_every_group_learns(space):
    assert_learns(small(space, network=liefm.FourierMLP), blobs(space, 2000, 0.15))


@pytest.mark.parametrize(
    "options", [{"coupling": "ot"}, {"noise": "normal"}, {"prediction": "endpoint"}], ids=str
)
@pytest.mark.parametrize("space", [sphere, so3], ids=str)
def test_options_learn(space, options):
    assert_learns(
        small(space, **options), blobs(space, 2000), 300 if "coupling" in options else 800
    )


def test_products_and_tori_learn():
    frames = Product(so3, Euclidean(3))
    assert_learns(small(frames), frames.pack(blobs(so3, 2000), 5 + 0.3 * torch.randn(2000, 3)), 400)
    angle = torch.randn(2000, 1) * 0.4
    assert_learns(
        small(liefm.torus(2)), liefm.torus(2).normalize(torch.cat([angle + 2, -angle], 1))
    )


def test_optimal_coupling_finds_the_best_assignment():
    flow, x = small(sphere), sphere.uniform(100)
    assert torch.equal(optimal_noise(flow, x[torch.randperm(100)], x, Conditions()), x)


def test_sl2_pairs_with_no_logarithm_are_joined_and_not_dropped():
    g0, g1 = sl2.exp(torch.randn(2, 5000, 3, dtype=torch.float64))
    assert 0.01 < sl2.difference(g0, g1).isnan().any(1).double().mean() < 0.03
    assert_close(sl2._ops.connect(g0, g1, 0.0)[0], g0)
    assert_close(sl2._ops.connect(g0, g1, 1.0)[0], g1)
    (g, v), (ahead, _) = sl2._ops.connect(g0, g1, 0.4), sl2._ops.connect(g0, g1, 0.4 + 1e-7)
    assert_close(sl2.difference(g, ahead) / 1e-7, v, rtol=1e-3, atol=1e-3)
    assert small(sl2, noise="normal").loss(g1).isfinite()
    with pytest.raises(ValueError, match=r"1 of 2 rows have no logarithm.*row 1"):
        liefm.fit(
            small(sl2, "coordinates"), torch.tensor([[[1.0, 0], [0, 1]], [[-2, 0], [0, -0.5]]])
        )


def test_a_context_selects_the_mode():
    flow, points = small(sphere, network=liefm.FourierMLP, context=1), blobs(sphere, 2000, 0.1)
    context = 100.0 + torch.arange(2000) % 2
    liefm.fit(flow, points, 500, context=context, batch_size=256, learning_rate=5e-3)
    samples = flow.sample(200, seed=0, context=context[:2])
    assert (sphere.distance(samples, points[:2, None]) < 0.6).float().mean() > 0.97
    right, wrong = (flow.log_prob(samples[:, :20], c, steps=8) for c in (context[:2], context[1:3]))
    assert right.mean() > wrong.mean() + 3


@pytest.mark.parametrize("prediction", ["velocity", "endpoint"])
def test_masked_copies_have_no_effect(prediction):
    space = Power(so3, 3)
    flow, points = small(space, prediction=prediction), so3.uniform((50, 3))
    mask = torch.rand(50, 3) < 0.7
    spoilt = points.where(mask[..., None, None], math.nan)
    results = []
    for x in (points, spoilt):
        torch.manual_seed(0)
        loss = flow.loss(x, mask=mask)
        results.append(
            [
                loss,
                *torch.autograd.grad(loss, flow.parameters()),
                flow.log_prob(x, mask=mask, steps=2),
            ]
        )
    assert_close(*results)
    liefm.fit(flow, spoilt, 5, mask=mask)
    assert space.contains(flow.sample(4, mask=mask)).all()


def test_own_loop():
    flow, points = liefm.Flow(half_plane), blobs(half_plane, 512)
    optimiser, losses = torch.optim.Adam(flow.parameters(), 2e-3), []
    for _ in range(60):
        optimiser.zero_grad()
        losses.append(flow.loss(points))
        losses[-1].backward()
        optimiser.step()
    assert sum(losses[-10:]) < 0.9 * sum(losses[:5]) * 2


def test_a_seed_repeats_the_run_and_leaves_global_state_alone():
    points, weights = blobs(sphere, 500), []
    for seed in (1, 1, 2):
        state = torch.rand(1), torch.get_rng_state()
        flow = liefm.Flow(sphere)
        liefm.fit(flow, points, 8, seed, smoothing=1.0)
        weights.append(torch.nn.utils.parameters_to_vector(flow.parameters()))
        assert torch.equal(state[1], torch.get_rng_state())
    assert torch.equal(weights[0], weights[1])
    assert not torch.equal(weights[0], weights[2])


def test_early_stopping_keeps_the_best_weights():
    flow, points = small(sphere), blobs(sphere, 500, 0.05)
    history = liefm.fit(flow, points, 2000, validation=-points, patience=100, batch_size=128)
    assert history.stopped_early
    assert history.best_step == len(history.losses) - 100 < 1000


class Fragile(liefm.MLP):
    calls, fail = 0, staticmethod(lambda y: y * math.nan)

    def forward(self, x, t):
        self.calls += self.training
        return self.fail(super().forward(x, t)) if self.calls == 70 else super().forward(x, t)


def test_a_non_finite_loss_stops_with_good_weights():
    flow = small(sphere, network=Fragile)
    with pytest.raises(FloatingPointError, match="not finite at step 69"):
        liefm.fit(flow, blobs(sphere, 500), 200)
    assert all(p.isfinite().all() for p in flow.parameters())


def test_ctrl_c_saves_and_resuming_ends_as_an_unbroken_run(tmp_path, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    points, flows = blobs(sphere, 500), []
    for _ in range(3):
        torch.manual_seed(0)
        flows.append(small(sphere, network=Fragile))
        flows[-1].model.fail = lambda y: y
    whole, broken, resumed = flows
    broken.model.fail = lambda y: signal.raise_signal(signal.SIGINT) or y
    history = liefm.fit(whole, points, 130)
    with pytest.raises(KeyboardInterrupt):
        liefm.fit(broken, points, 130, checkpoint=tmp_path / "run")
    with pytest.raises(ValueError, match="holds an earlier run"):
        liefm.fit(resumed, points, 130, checkpoint=tmp_path / "run")
    with pytest.raises(ValueError, match="a run with other data"):
        liefm.fit(resumed, points.flip(0), 130, checkpoint=tmp_path / "run", resume=True)
    assert liefm.fit(resumed, points, 130, checkpoint=tmp_path / "run", resume=True) == history
    assert resumed.model.calls == 60
    assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_bad_data_names_the_first_row_and_the_count():
    points = sphere.uniform(10)
    points[3], points[7, 0] = 2 * points[3], math.nan
    for call in (liefm.fit, liefm.Flow.log_prob):
        with pytest.raises(
            ValueError, match="2 of 10 rows are not points of sphere; the first is row 3"
        ):
            call(small(sphere), points)
    with pytest.raises(ValueError, match=r"points must have shape \(..., 3\), got \(10, 2\)"):
        liefm.fit(small(sphere), points[:, :2])
    with pytest.raises(ValueError, match=r"the model must give shape \(10, 3\)"):
        liefm.Flow(sphere, model=liefm.MLP(3, 8, outputs=5)).loss(sphere.uniform(10))
    with pytest.raises(ValueError, match="method must be one of"):
        liefm.Flow(sphere, "geodesic")


@pytest.mark.parametrize("options", [{"method": "group"}, {"noise": "uniform"}])
def test_options_that_a_flat_space_has_no_use_for_are_refused(options):
    with pytest.raises(ValueError, match='the only method is "coordinates"'):
        liefm.Flow(Power(Euclidean(3), 2), **options)


class Normalised(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen, self.live = torch.nn.BatchNorm1d(3), torch.nn.BatchNorm1d(3)

    def forward(self, x, t):
        return self.live(self.frozen(x))


@pytest.mark.parametrize("whole_flow", [False, True])
def test_a_frozen_module_stays_frozen(whole_flow):
    flow = liefm.Flow(sphere, model=Normalised())
    flow.model.frozen.eval().requires_grad_(not whole_flow)
    flow = flow.eval() if whole_flow else flow
    modes = [module.training for module in flow.modules()]
    liefm.fit(flow, blobs(sphere, 100), 3)
    assert (flow.model.frozen.num_batches_tracked, flow.model.live.num_batches_tracked) == (0, 3)
    assert [module.training for module in flow.modules()] == modes


def test_numpy_integers_count_as_integers(tmp_path):
    def results(whole, checkpoint):
        torch.manual_seed(0)
        two, points = whole(2), blobs(sphere, 50)
        flow = liefm.Flow(sphere, model=liefm.FourierMLP(whole(3), whole(8), two))
        liefm.fit(flow, points, two, two, batch_size=two, patience=two, checkpoint=checkpoint)
        fast = liefm.reflow(flow, two, two, distill=two, pairs=two, batch_size=two)
        return (
            fast.sample(two, two, two),
            list(flow.sample_chunks(two, two, two, chunk_size=two)),
            flow.sample_with_log_prob(two, two, two),
            flow.log_prob(points, steps=two, probes=two, seed=two),
            liefm.straightness(flow, two, two),
        )

    assert_close(results(np.int64, tmp_path / "a"), results(int, tmp_path / "b"))


def test_the_default_weights_do_not_depend_on_the_default_device(monkeypatch):
    devices = set()
    monkeypatch.setattr(torch.nn.init, "normal_", lambda x, std: devices.add(x.device.type))
    with torch.device("meta"):
        flow = liefm.Flow(se3, context=2)
    assert devices == {"cpu"}  # whose generator is the seeded one
    assert {x.device.type for x in flow.state_dict().values()} == {"meta"}
