"""Trees of contexts, encoders, chains of any length, and the ways that data reaches `fit`."""

import numpy as np
import pytest
import torch
from flows import blobs, small
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

import liefm
from liefm import Euclidean, Power, so3, sphere
from liefm.flows.conditions import Conditions
from liefm.flows.train.coupling import optimal_noise


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.rows = nn.Linear(1, 2), 0

    def forward(self, context):
        self.rows += len(context["cloud"])
        return self.layer(context["cloud"].mean(1) * context["sign"][0][:, None])


def clouds(centres):
    sign = torch.randint(2, (len(centres),)) * 2 - 1
    return {
        "cloud": (centres * sign[:, None])[:, None] + 0.01 * torch.randn(len(centres), 9, 1),
        "sign": [sign],
    }


def test_an_encoder_trains_with_the_flow_and_runs_once_a_context(tmp_path):
    centres, encoder = torch.randn(1000, 1), Encoder()
    flow, before = small(Euclidean(1), context=2, encoder=encoder), encoder.layer.weight.clone()
    points = centres + 0.1 * torch.randn(1000, 1)
    liefm.fit(flow, points, 300, context=clouds(centres), batch_size=128, learning_rate=0.01)
    assert not torch.allclose(before, encoder.layer.weight)

    context, encoder.rows = clouds(torch.tensor([[-1.0], [0.5]])), 0
    x = flow.sample(100, seed=0, context=context)
    assert_close(x.mean((1, 2)), torch.tensor([-1.0, 0.5]), atol=0.1, rtol=0)
    flow.log_prob(x, context, steps=2), flow.loss(x, context), flow.transport(x, context=context)
    assert encoder.rows == 4 * 2

    flow.save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"load\(path, encoder=...\)"):
        liefm.load(tmp_path / "model")
    loaded = liefm.load(tmp_path / "model", encoder=Encoder())
    assert torch.equal(loaded.sample(100, seed=0, context=context), x)
    with pytest.raises(ValueError, match="each part of the context must be a tensor with 2 rows"):
        flow.sample(1, context=context | {"sign": [torch.ones(3)]})


def test_optimal_coupling_stays_within_a_condition_and_ignores_masked_copies():
    flow, label = small(Power(Euclidean(1), 2)), torch.arange(60) % 3
    mask = torch.stack([label >= 0, label < 0], 1)
    x0, x1 = torch.randn(2, 60, 2) * torch.tensor([1.0, 100.0])
    paired = optimal_noise(flow, x0, x1, Conditions({"label": label}, mask))
    for rows in (label == k for k in range(3)):  # on a line, the best pairs are in the same order
        assert torch.equal(paired[rows][x1[rows, 0].argsort(), 0], x0[rows, 0].sort().values)
    assert small(so3, context=1, coupling="ot").loss(so3.uniform((2, 9)), torch.rand(2)) < 5


class ByCopy(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 32), nn.SiLU(), nn.Linear(32, 1))

    def forward(self, x, t, context, mask=None):
        return self.layers(torch.cat([x, t[:, None, None].expand_as(x), context[..., None]], -1))


def test_one_flow_serves_chains_of_any_length():
    kinds = [torch.randint(2, (3 + i % 5,)).float() for i in range(450)]
    chains = [((6 * kind + torch.randn_like(kind))[:, None].numpy(), kind) for kind in kinds]
    flow = liefm.Flow(Power(Euclidean(1), 4), model=ByCopy())
    history = liefm.fit(flow, chains, 100, batch_size=16, learning_rate=0.03)
    assert len(history.validation) == 2

    kind = (torch.arange(40) % 2).float()[None]
    x = flow.resized(40).sample(30, seed=0, context=kind)
    assert_close(x.view(-1, 2).mean(0), torch.tensor([0.0, 6.0]), atol=0.5, rtol=0)
    assert torch.equal(flow.sample(30, seed=0, context=kind, mask=kind < 2), x)
    whole, first, rest = (
        flow.log_prob(x[:, :2, part], kind[:, part], steps=4)
        for part in (slice(9), slice(4), slice(4, 9))
    )
    assert_close(whole, first + rest)
    assert flow.space.count == 4
    with pytest.raises(ValueError, match="a network of your own"):
        small(Power(so3, 2)).resized(3)


POINTS = 50 + 2 * torch.randn(600, 1, generator=torch.Generator().manual_seed(0))


class Endless(Dataset):
    """Far larger than memory."""

    def __len__(self):
        return 10**12

    def __getitem__(self, i):
        return {"points": POINTS[i % len(POINTS)]}


class Stream(IterableDataset):
    def __iter__(self):
        return iter(POINTS)


@pytest.mark.parametrize(
    "data",
    [
        lambda: np.asarray(POINTS.numpy()[::-1], ">f8"),
        Endless,
        Stream,
        lambda: DataLoader(TensorDataset(POINTS), 64, shuffle=True),
        lambda: (POINTS[i % 9 :: 9] for i in range(100)),
    ],
    ids=["array", "dataset", "iterable", "loader", "generator"],
)
def test_data_of_every_kind_is_learned_and_a_seed_repeats_it(data):
    flows = [liefm.Flow(Euclidean(1), model=small(Euclidean(1)).model) for _ in range(2)]
    flows[1].load_state_dict(flows[0].state_dict())
    whole = liefm.fit(flows[0], data(), 100, batch_size=64, learning_rate=1e-3)
    x = flows[0].sample(1000, seed=0)
    assert (x.mean().item(), x.std().item()) == pytest.approx((50, 2), abs=0.4)
    part = liefm.fit(
        flows[1],
        data(),
        100,
        batch_size=64,
        learning_rate=1e-3,
        callback=lambda h: len(h.losses) == 12,
    )
    assert (part.losses, part.stopped_early) == (whole.losses[:12], True)


def test_validation_data_may_have_contexts():
    data, held = (TensorDataset(blobs(sphere, n), torch.rand(n, 1)) for n in (64, 20))
    history = liefm.fit(
        small(sphere, context=1), DataLoader(data, 16), 2, validation=DataLoader(held, 8)
    )
    assert 0 < history.validation[0][1] < 3


def test_bad_data():
    points = sphere.uniform(8)
    for data, options, error, message in (
        ([], {}, ValueError, "has no points"),
        ("points.csv", {}, TypeError, "Dataset or a DataLoader, got <class 'str'>"),
        ([{"x": points[0]}], {}, TypeError, r"got the keys \['x'\]"),
        (iter([points]), {}, ValueError, "ran out"),
        (DataLoader(2 * points, 4), {}, ValueError, "not points of sphere"),
        (DataLoader(points, 4), {"validation": 0.1}, ValueError, "cannot hold out a share"),
        (list(points), {"context": torch.ones(8)}, ValueError, "its own contexts"),
        (points, {"context_dropout": 0.1}, ValueError, "needs a context"),
    ):
        with pytest.raises(error, match=message):
            liefm.fit(small(sphere), data, 3, **options)


@pytest.mark.filterwarnings("ignore")
def test_a_lightning_module_averages_its_weights_and_reloads(tmp_path):
    import lightning
    from lightning.pytorch.callbacks import WeightAveraging

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.flow = small(Euclidean(1), network=liefm.FourierMLP)

        def training_step(self, batch, index):
            return self.flow.loss(batch)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 5e-3)

    points, module = 5e6 + POINTS.double(), Module()
    module.flow.adapt(points)
    averaging = WeightAveraging(avg_fn=torch.optim.swa_utils.get_ema_avg_fn(0.9))
    trainer = lightning.Trainer(
        max_steps=250,
        accelerator="cpu",
        callbacks=[averaging],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(module, DataLoader(points, 100, shuffle=True))
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    x = Module.load_from_checkpoint(tmp_path / "last.ckpt").flow.sample(1000, seed=0)
    assert torch.equal(x, module.flow.sample(1000, seed=0))
    assert (x.mean().item() - 5e6, x.std().item()) == pytest.approx((50, 2), abs=0.4)
