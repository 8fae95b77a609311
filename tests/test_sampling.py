import pytest
import torch
from flows import plain_samples, randomised, small
from scipy import stats
from torch.testing import assert_close

import liefm
from liefm import half_plane, se3, sl2, so3, sphere
from liefm.flows.paths.choice import METHODS
from liefm.flows.sample import sampler as sampling
from liefm.flows.sample.normals import normal_rows
from liefm.nn import dense


class Wrapped(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.dropout, self.calls = inner, torch.nn.Dropout(), []

    def forward(self, x, t, *context):
        self.calls.append((x, t, *context))
        return self.dropout(self.inner(x, t, *context))


@pytest.mark.parametrize("space", [sphere, half_plane, so3, sl2, se3], ids=str)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("network", [liefm.MLP, liefm.FourierMLP])
@pytest.mark.parametrize("n", [20, 1000])
def test_the_fused_sampler_agrees_with_a_plain_loop(space, method, network, n):
    flow = randomised(small(space, method, network), 1.0)
    want, got = plain_samples(flow, n, 4, 3), flow.sample(n, steps=4, seed=3)
    assert space.contains(got).all()
    assert_close(got, want, atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("ignore:.*no bfloat16")
@pytest.mark.parametrize("wrap", [Wrapped, lambda model: model])
def test_half_precision_touches_the_network_alone(wrap):
    flow = randomised(liefm.Flow(so3, model=wrap(liefm.MLP(9, 64, 4))))
    half = flow.sample(600, seed=0, precision="half")
    assert half.dtype == torch.float32
    assert so3.contains(half, 1e-5).all()
    assert so3.distance(half, flow.sample(600, seed=0)).max() < 0.02


def test_any_module_gets_tiles_and_evaluation_mode():
    fused = randomised(small(sphere))
    flow = liefm.Flow(sphere, model=Wrapped(fused.model))
    assert_close(flow.sample(5000, 2, 0), fused.sample(5000, 2, 0))
    assert [(len(x), t.shape) for x, t in flow.model.calls[::4]] == [
        (n, (n,)) for n in (2048, 2048, 904)
    ]
    assert flow.model.training


def test_autocast_does_not_reach_samples_or_densities():
    flow = randomised(small(half_plane, network=liefm.FourierMLP))
    want = flow.sample(50, 4, 0)
    with torch.autocast("cpu", torch.bfloat16):
        got = [flow.sample(50, 4, 0), flow.log_prob(want, steps=2)]
    assert_close(got, [want, flow.log_prob(want, steps=2)], rtol=0, atol=0)


def test_a_hook_is_not_bypassed():
    flow = randomised(small(sphere))
    flow.model.layers[-1].register_forward_hook(lambda module, x, y: 0 * y)
    assert_close(flow.sample(9, seed=0), flow.path.noise(normal_rows(0, 0, 9, 3)))


def test_weights_never_go_stale():
    flow, other = randomised(small(sphere)), randomised(small(sphere))
    before = flow.sample(50, seed=0)
    flow.load_state_dict(other.state_dict())
    assert torch.equal(flow.sample(50, seed=0), other.sample(50, seed=0))
    flow.model.layers[1].weight.data.mul_(2)
    assert_close(flow.sample(50, 20, 0), plain_samples(flow, 50, 20, 0))
    assert not torch.allclose(before, flow.sample(50, seed=0))


def test_a_sample_depends_on_the_seed_and_its_index_alone(two_threads, monkeypatch):
    flow = randomised(small(so3, "ambient"))
    state = torch.get_rng_state()
    want = flow.sample(3000, 3, seed=7)
    assert_close(flow.sample(1, 3, seed=7), want[:1])
    assert_close(torch.cat(list(flow.sample_chunks(3000, 3, seed=7, chunk_size=701))), want)
    torch.set_num_threads(1)
    monkeypatch.setitem(sampling._ACTIVATIONS, "cpu", 4800)
    assert_close(flow.sample(3000, 3, seed=7), want)
    assert not torch.allclose(flow.sample(3000, 3, seed=8), want)
    assert torch.equal(state, torch.get_rng_state())
    assert not torch.equal(flow.sample(3), flow.sample(3))


def test_noise_is_standard_normal():
    z = normal_rows(0, 10**12, 50_000, 9).double()
    assert stats.kstest(z.flatten(), "norm").pvalue > 0.01
    assert_close(z.T.cov(), torch.eye(9).double(), atol=0.02, rtol=0)


def test_many_samples_a_context_share_its_memory():
    inner, context = randomised(small(sphere, context=4)), torch.randn(3, 4)
    flow = liefm.Flow(sphere, model=Wrapped(inner.model))
    got = flow.sample(2048, 1, 0, context=context)
    assert got.shape == (3, 2048, 3)
    seen = {(c.stride(0), c.untyped_storage().nbytes()) for *_, c in flow.model.calls}
    assert seen == {(0, context.nbytes)}
    assert_close(got, inner.sample(2048, 1, 0, context=context))
    few = inner.sample(5, 2, 0, context=context)
    assert_close(few[1], inner.sample(10, 2, 0, context=context[1:2])[0, 5:])


def test_float64_and_nothing():
    flow = small(sphere).double()
    assert flow.sample(4, seed=0).dtype == torch.float64
    assert flow.sample(0).shape == (0, 3)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"n": 10**13}, MemoryError, "sample: needs 120,000.0 GB"),
        ({"n": -1}, ValueError, "n must be a whole number"),
        ({"n": 2.5}, ValueError, "n must be a whole number"),
        ({"n": 1, "steps": 10**9}, ValueError, "steps must be at most"),
        ({"n": 1, "precision": "low"}, ValueError, 'precision must be one of "full", "half"'),
        ({"n": 1, "context": torch.zeros(1, 2)}, ValueError, "takes a context of 0 numbers"),
    ],
)
def test_bad_requests(options, error, message):
    with pytest.raises(error, match=message):
        small(sphere).sample(**options)


def test_reflow_straightens_and_distilling_keeps_the_samples():
    teacher = small(so3, width=64)
    liefm.fit(
        teacher,
        so3.exp(
            torch.tensor([[1.0, 0, 0], [0, -1.0, 1]]).repeat(500, 1) + 0.2 * torch.randn(1000, 3)
        ),
        400,
    )
    want = teacher.sample(500, seed=99)

    def miss(samples):
        return so3.distance(samples, want).median()

    options = {"steps": 300, "pairs": 4000, "batch_size": 256}
    straight, distilled = (
        liefm.reflow(teacher, **options),
        liefm.reflow(teacher, distill=1, **options),
    )
    assert torch.equal(teacher.sample(500, seed=99), want)
    assert liefm.straightness(straight) < liefm.straightness(teacher) / 3
    one_step = miss(teacher.sample(500, 1, 99, solver="euler"))
    assert miss(straight.sample(500, 1, 99, solver="euler")) < one_step / 2
    assert miss(distilled.sample(500, seed=99)) < one_step / 2
    with pytest.raises(ValueError, match="distilled to 1 Euler steps"):
        distilled.sample(1, steps=20)
    with pytest.raises(ValueError, match="no density"):
        distilled.log_prob(want)


def test_half_precision_where_onednn_may_not_use_it(monkeypatch):
    """As under ONEDNN_MAX_CPU_ISA=AVX2, on a processor that has bfloat16."""
    monkeypatch.setattr(dense, "_HAS_BF16", lambda: True)
    monkeypatch.setattr(dense, "_ONEDNN_HAS_BF16", lambda: False)
    flow = randomised(small(sphere, width=128))
    with pytest.warns(RuntimeWarning, match="no bfloat16"):
        assert torch.equal(flow.sample(500, 2, 0, precision="half"), flow.sample(500, 2, 0))
