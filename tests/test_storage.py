import json
import os
import resource
import signal
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from flows import blobs, randomised, small
from torch.testing import assert_close

import liefm
from liefm import Euclidean, Power, Product, half_plane, so3, sphere

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize(
    "make",
    [
        lambda: liefm.Flow(sphere).adapt(blobs(sphere, 100, 0.01, 0.01)),
        lambda: small(half_plane, "algebra").double().adapt(blobs(half_plane, 100)),
        lambda: small(
            Power(Product(so3, Euclidean(3)), 2),
            prediction="endpoint",
            noise="normal",
            coupling="ot",
        ),
    ],
)
def test_round_trip(make, tmp_path):
    flow = randomised(make())
    flow.save(tmp_path / "model")
    state = torch.get_rng_state()
    loaded = liefm.load(tmp_path / "model")
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(loaded.sample(20, seed=0), flow.sample(20, seed=0))
    assert loaded.options == flow.options
    assert os.listdir(tmp_path) == ["model"]


@pytest.mark.parametrize("name", ["sphere", "so3"])
def test_version_1_models_sample_as_they_did(name):
    flow = liefm.load(FIXTURES / f"v1_{name}.safetensors")
    assert_close(
        flow.sample(16, seed=0),
        torch.from_numpy(np.load(FIXTURES / f"v1_{name}.npy")),
        atol=1e-4,
        rtol=0,
    )


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.a = self.b = torch.nn.Linear(3, 3)

    def forward(self, x, t):
        return self.b(self.a(x))


def test_own_network(tmp_path):
    flow = liefm.Flow(sphere, model=Tied())
    flow.save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"its network, 'Tied', is your own"):
        liefm.load(tmp_path / "model")
    with pytest.raises(ValueError, match="does not fit"):
        liefm.load(tmp_path / "model", model=torch.nn.Linear(3, 3))
    assert torch.equal(
        liefm.load(tmp_path / "model", model=Tied()).sample(5, seed=0), flow.sample(5, seed=0)
    )


def rewrite(path, **changes):
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    version = changes.pop("version", "1")
    metadata |= {"version": version, "flow": json.dumps(json.loads(metadata["flow"]) | changes)}
    path.write_bytes(safetensors.torch.save(safetensors.torch.load(path.read_bytes()), metadata))


def network(**sizes):
    return {
        "name": "MLP",
        "config": {"features": 3, "width": 48, "depth": 3, "outputs": 3, "context": 0} | sizes,
    }


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda p: p.write_bytes(p.read_bytes()[:-9]), "is truncated"),
        (lambda p: p.write_bytes(b""), "is truncated"),
        (lambda p: torch.save({"weights": 1}, p), "not a safetensors file"),
        (lambda p: safetensors.torch.save_file({"x": torch.ones(1)}, p), "another program"),
        (lambda p: rewrite(p, version="2"), "format version is 2.*upgrade liefm"),
        (lambda p: rewrite(p, model=network(width=10**9)), "larger than the file"),
        (lambda p: rewrite(p, model=network(depth=10**12, width=0)), "larger than the file"),
        (lambda p: rewrite(p, space={"euclidean": 10**12}), "larger than the file"),
        (
            lambda p: rewrite(p, space={"power": {"name": "sphere"}, "count": 10**12}),
            "does not fit",
        ),
        (lambda p: rewrite(p, model=network(width=40)), "does not fit"),
        (lambda p: rewrite(p, options={"colour": 1}), "damaged"),
    ],
)
def test_bad_files_are_refused_by_name(damage, message, tmp_path):
    path = tmp_path / "broken.safetensors"
    small(sphere).save(path)
    damage(path)
    with pytest.raises(ValueError, match=f"broken.safetensors.*{message}"):
        liefm.load(path)


def test_a_failed_write_spares_the_old_file(tmp_path):
    path, larger = tmp_path / "model", liefm.Flow(sphere)
    small(sphere).save(path)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"too large.*model"):
            larger.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert path.read_bytes() == before
    assert os.listdir(tmp_path) == ["model"]
