"""The data's frame: where it is kept, what it does to a user's network, and when it does not suit."""

import copy
import dataclasses
import math

import laws
import pytest
import torch
from flows import blobs, randomised, small, still
from torch import nn
from torch.distributions import Normal
from torch.optim.swa_utils import AveragedModel, get_ema_avg_fn
from torch.testing import assert_close

import liefm
from liefm import Euclidean, Power, Product, half_plane, se2, se3, sim3, sl2, so3, sphere
from liefm.flows.train.smoothing import kernel_estimate

UTM = torch.tensor([5e5, 5.4e6], dtype=torch.float64)


def fourier(space, method=None, **options):
    return small(space, method, liefm.FourierMLP, **options)


def city(latitude, longitude, n=500):
    a, b = torch.tensor([latitude, longitude]).deg2rad()
    centre = torch.stack([a.cos() * b.cos(), a.cos() * b.sin(), a.sin()])
    return sphere.normalize(centre + 1e-3 * torch.randn(n, 3))


def poses(positions):
    g = se2.exp(torch.randn(len(positions), 3).to(positions))
    g[:, :2, 2] = positions
    return g


@pytest.mark.parametrize("shape", ["tight", "broad", "offset", "unlike scales", "wild rows"])
@pytest.mark.parametrize("space", [so3, se3, sl2, sphere, half_plane, Euclidean(2)], ids=str)
def test_the_jacobian_is_that_of_the_map(space, shape):
    law = laws.Law(space, shape)
    frame = fourier(space).adapt(law.data(500)).frame
    points = frame.tidy(law.data(12).double())  # with the wild rows, which lie beyond the knee
    assert_close(frame.decode(frame.encode(points)), points, atol=1e-6, rtol=1e-6)

    def measured(point):
        """The volume that the frame gives to a small cube of unit volume at the point."""
        if isinstance(space, Euclidean):
            return torch.autograd.functional.jacobian(frame.encode, point).slogdet()[1]
        here, there = space.lift(point), space.group.inverse(space.lift(frame.encode(point)))
        move = space.compose if space is space.group else space.act

        def local(v):
            return space.to_coordinates(
                move(there, frame.encode(move(here, space.from_coordinates(v))))
            )

        return torch.autograd.functional.jacobian(local, point.new_zeros(space.dim)).slogdet()[1]

    want = torch.stack([measured(point) for point in points[:8]])
    assert_close(frame.log_jacobian(points[:8]), want, atol=1e-4, rtol=0)


@pytest.mark.parametrize("options", [{}, {"use_buffers": True, "avg_fn": get_ema_avg_fn(0.99)}])
@pytest.mark.parametrize("space", [sphere, se2], ids=str)
def test_an_average_made_before_training_samples_as_the_flow(space, options):
    flow = fourier(space)
    average, reloaded = AveragedModel(flow, **options), fourier(space)
    points = city(48.85, 2.35) if space is sphere else poses(UTM + torch.randn(500, 2))
    liefm.fit(flow, points, 20, batch_size=64)
    flow = liefm.reflow(flow, 2, distill=2, pairs=64, batch_size=16)
    for _ in range(20):
        average.update_parameters(flow)
    reloaded.load_state_dict(average.module.state_dict())
    for other in (average.module, reloaded, copy.deepcopy(flow).float()):
        assert_close(other.sample(50, seed=0), flow.sample(50, seed=0), atol=1e-3, rtol=0)


@pytest.mark.parametrize("method", ["group", "coordinates", "ambient"])
def test_data_far_from_the_origin_is_modelled_as_at_the_origin(method, tmp_path):
    angles = 2 * math.pi * torch.rand(500, dtype=torch.float64)
    near = poses(2 * torch.stack([angles.cos(), angles.sin()], 1) + 10)
    far, results = near.clone(), []
    far[:, :2, 2] += UTM
    for points in (near, far):
        torch.manual_seed(0)
        flow = fourier(se2, method)
        liefm.fit(flow, points, 30, batch_size=64)
        flow.save(tmp_path / "model")
        flow = liefm.load(tmp_path / "model")
        density = [flow.log_prob(points[:20], steps=4)] if method != "ambient" else []
        results.append([flow.sample(100, seed=0), *density])
    assert [x[0].dtype for x in results] == [torch.float32, torch.float64]
    results[1][0][:, :2, 2] -= UTM
    assert_close(*results, atol=1e-3, rtol=0, check_dtype=False)


def test_columns_and_contexts_keep_their_own_scales():
    shift, scale = torch.tensor([[0, 0, 1.7e9, 7], [1e4, 1e-3, 1e3, 0]], dtype=torch.float64)
    points = shift + scale * torch.randn(4000, 4)
    flow = still(small(Euclidean(4), context=1)).adapt(points, points[:, 2])
    samples, values = flow.sample_with_log_prob(4000, 1, 0, context=points[:1, 2])
    assert_close(samples[0, :, :3].std(0), scale[:3], atol=0, rtol=0.05)
    assert_close(samples[0, :, 3], points[:, 3], atol=0.02, rtol=0)
    assert_close(values, flow.log_prob(samples, points[:1, 2], steps=1), atol=1e-3, rtol=0)
    context = flow.context_frame.encode(points[:, 2:3]).float()
    assert_close(context[:, 0], (points[:, 2] - 1.7e9).float() / 1e3, atol=0.1, rtol=0.05)


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = liefm.MLP(9, 32, 3, outputs=3)

    def forward(self, x, t):
        return self.inner(x, t)


@pytest.mark.parametrize("wild", [999_999.0, 3e9])
@pytest.mark.parametrize("make", [fourier, lambda space: liefm.Flow(space, model=Own())])
def test_one_wild_row_does_not_change_the_others(make, wild):
    points, scores = poses(torch.randn(2000, 2)), []
    for x in (0.0, wild):
        torch.manual_seed(0)
        points[0, 0, 2], flow = x, make(se2)
        liefm.fit(flow, points, 100, batch_size=256, validation=0, learning_rate=3e-3)
        scores.append(flow.log_prob(points[1:200], steps=8).mean())
    assert_close(*scores, atol=0.05, rtol=0)
    assert flow.log_prob(points[0], steps=8) < -20


class Equivariant(nn.Module):
    """Each frame moves along the offsets to the others, as it sees them."""

    def __init__(self, poses):
        super().__init__()
        self.poses, self.gain = poses, nn.Parameter(torch.ones(()))

    def forward(self, x, t):
        if self.poses:
            rotation, position = x.unflatten(-1, (4, 4))[..., :3, :].split(3, -1)
        else:
            rotation, position = x[..., :9].unflatten(-1, (3, 3)), x[..., 9:, None]
        pull = position.roll(1, 1) - position
        pull = self.gain * pull * pull.norm(dim=-2, keepdim=True).cos()
        body = rotation.mT @ pull
        return torch.cat([body.sin(), body if self.poses else pull], -2)[..., 0]


@pytest.mark.parametrize("turn", [0.02, 2.0])
@pytest.mark.parametrize("factor", [se3, Product(so3, Euclidean(3))], ids=str)
def test_an_equivariant_network_gives_an_invariant_density(factor, turn):
    rotations = so3.exp(turn * torch.randn(300, 4, 3))
    positions = torch.tensor([20.0, 5, 1]) * torch.randn(300, 4, 3)  # centred only on average

    def points(q):
        R, p = so3.compose(q, rotations), so3.act(q, positions)
        if factor is not se3:
            return factor.pack(R, p)
        last = torch.eye(4)[3].expand(300, 4, 1, 4)
        return torch.cat([torch.cat([R, p[..., None]], -1), last], -2)

    flow = liefm.Flow(Power(factor, 4), model=Equivariant(factor is se3)).adapt(
        points(torch.eye(3))
    )
    values = [flow.log_prob(points(q)[:5], steps=4) for q in (torch.eye(3), so3.uniform())]
    assert_close(*values, atol=1e-3, rtol=0)


def test_masked_copies_do_not_reach_the_frame():
    means = torch.tensor([[0.0], [50.0], [100.0]])
    points, mask = means + torch.randn(400, 3, 1), torch.rand(400, 3) < torch.tensor([1, 0.5, 0])
    points = points.where(mask[..., None], math.nan)
    frame = small(Power(Euclidean(1), 3)).adapt(points, mask=mask).frame
    assert_close(frame.centre[:2].float(), means[:2], atol=0.3, rtol=0)
    assert 10 < frame.centre[2] < 25  # one that is never seen takes after all the others


@pytest.mark.parametrize(
    ("space", "points"),
    [
        (se2, lambda: poses(torch.tensor([100.0, 50]) + torch.randn(64, 2))),
        (Euclidean(2), lambda: 1e3 * torch.randn(64, 2)),
        (sphere, lambda: city(48.85, 2.35)),
    ],
    ids=["far", "wide", "tight"],
)
def test_a_loop_with_no_adapt_is_told_when_it_needs_it(space, points):
    flow, points = fourier(space), points()
    with pytest.raises(ValueError, match=r"Call flow.adapt\(points\)"):
        flow.loss(points)
    with pytest.raises((AssertionError, RuntimeError), match=r"call flow.adapt\(points\)"):
        torch.compile(flow.loss, fullgraph=True, backend="eager")(points)
    assert flow.adapt(points).loss(points) < 3


def test_training_on_other_data_is_refused_until_the_flow_adapts():
    flow, paris, sydney = fourier(sphere), city(48.85, 2.35), city(-33.9, 151.2)
    liefm.fit(flow, paris, 5)
    frame = copy.deepcopy(flow.frame.state_dict())
    liefm.fit(flow, city(48.9, 2.3), 5)
    assert_close(flow.frame.state_dict(), frame)
    for points in (sydney, torch.cat([paris, sydney])):
        with pytest.raises(ValueError, match=r"Make a new Flow, or call flow.adapt\(points\)"):
            liefm.fit(flow, points, 5)
    liefm.fit(flow.adapt(sydney), sydney, 50)
    entropy = math.log(2 * math.pi * math.e * 1e-6)
    assert -flow.log_prob(sydney, steps=8).mean().item() == pytest.approx(entropy, abs=0.2)


def test_a_frame_that_is_set_or_off_stays_so(tmp_path):
    points = UTM + 3 * torch.randn(100, 2)
    flow = still(small(Euclidean(2)))
    flow.frame.set(centre=UTM, scale=torch.tensor([2.0, 4.0]))
    flow.adapt(points).save(tmp_path / "model")
    want = Normal(UTM, torch.tensor([2.0, 4.0])).log_prob(points).sum(1)
    assert_close(liefm.load(tmp_path / "model").log_prob(points, steps=1), want.float())
    assert flow.point_dtype == torch.float64

    points = blobs(se2, 100) @ se2.exp(torch.tensor([30.0, 0, 0]))
    assert_close(small(se2, frame=False).adapt(points).encode(points), points.flatten(1))

    flow, centre = still(small(Product(so3, se2), noise="normal")), so3.uniform()
    flow.frame[0].set(centre, 0.01)
    rotations = flow.space.unpack(flow.sample(2000, 1, 0))[0]
    assert so3.difference(centre, rotations).std().item() == pytest.approx(0.01, rel=0.05)
    for bad, message in ((centre * 2, "a point of the space"), (centre[0], "must have shape")):
        with pytest.raises(ValueError, match=message):
            flow.frame[0].set(bad)


@pytest.mark.parametrize("adapted", [False, True])
def test_the_loss_compiles_with_a_context_and_a_mask(adapted):
    torch.compiler.reset()
    flow = randomised(fourier(Power(se2, 2), context=2))
    given = blobs(se2, 80).view(40, 2, 3, 3), torch.randn(40, 2), torch.rand(40, 2) < 0.9
    flow = flow.adapt(*given) if adapted else flow
    losses = []
    for loss in (torch.compile(flow.loss, fullgraph=True, backend="aot_eager"), flow.loss):
        torch.manual_seed(0)
        losses.append(loss(*given))
    assert_close(*losses)


@pytest.mark.parametrize("method", ["group", "coordinates"])
@pytest.mark.parametrize(("group", "order"), [(so3, "wxyz"), (se3, "xyzw")], ids=str)
def test_a_flow_on_quaternions_is_the_flow_on_their_matrices(group, order, method, tmp_path):
    form, points = group.quaternions(order), blobs(group, 200)
    quaternions = form.from_matrix(points)
    quaternions[::2, -4:] *= -1
    flows = [liefm.Flow(space, method) for space in (group, form)]
    for flow, data in zip(flows, (points, quaternions), strict=True):
        liefm.fit(flow, data, 5, batch_size=32)
    flows[1].save(tmp_path / "model")
    want, got = flows[0], liefm.load(tmp_path / "model")
    assert_close(form.to_matrix(got.sample(9, 2, 0)), want.sample(9, 2, 0), atol=1e-3, rtol=0)
    values = got.log_prob(quaternions[:9], steps=2), want.log_prob(points[:9], steps=2)
    assert_close(*values, atol=1e-2, rtol=0)


@pytest.mark.parametrize("turn", [0.1, 1.0])
def test_a_flow_on_similarities_has_the_datas_density(turn):
    spread = torch.tensor([1, 1, 1, turn, turn, turn, 0.3])
    law, flow = liefm.Pushforward(Normal(torch.zeros(7), spread), sim3), liefm.Flow(sim3)
    centre = sim3.exp(torch.tensor([50, 0, 9, 0.5, 0.2, 0, 2]))
    liefm.fit(flow, sim3.compose(centre, law.sample((4000,))), 200, batch_size=256)
    points, values = flow.sample_with_log_prob(500, 8, 0)
    excess = values - law.log_prob(sim3.compose(sim3.inverse(centre), points))
    assert 0 < excess.mean() < 0.6
    assert (-excess).exp().mean().item() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("space", [se3, sl2, sphere, half_plane, Euclidean(2)], ids=str)
def test_a_stray_sample_stays_near_the_data(space):
    law = laws.Law(space, "tight")
    flow = still(fourier(space)).adapt(law.data(500))
    flow.model.layers[-1].bias.data.fill_(1e3 if isinstance(space, Euclidean) else 12)
    samples = flow.sample(50, seed=0)
    assert space.contains(samples).all()
    assert law.deviations(samples)[0].norm(dim=1).max() < 15


def test_smoothing_keeps_thin_data_thin_and_does_not_spread_it():
    points = torch.randn(3000, 4)
    points[:, 0] = points[:, 0].sign() + 0.02 * torch.randn(3000)
    flow = liefm.Flow(Euclidean(4), frame=False)
    smoothed = kernel_estimate(flow, points, 0.6)(flow.path, points, torch.arange(3000))[0]
    across, along = (smoothed - points)[:, :2].abs().median(0).values
    assert across < 0.01 < 0.05 < along
    wide, rows = kernel_estimate(flow, points, 1.1), torch.arange(3000)
    unmoved = dataclasses.replace(wide, uphill=0 * wide.uphill)
    spreads = [
        (kernel(flow.path, points, rows)[0][:, 1:].std() - 1).abs() for kernel in (wide, unmoved)
    ]
    assert spreads[0] < spreads[1] / 2
