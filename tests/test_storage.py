import json
import os
import resource
import shutil
import signal

import numpy as np
import pytest
import safetensors.torch
import saved_models
import torch
from flows import blobs, randomised, small
from torch.testing import assert_close

import liefm
from liefm import Euclidean, Power, Product, half_plane, so3, sphere
from liefm.flows import storage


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


@pytest.mark.parametrize("name", saved_models.CASES)
def test_version_1_models_keep_their_samples_and_densities(name, tmp_path):
    space, network = saved_models.CASES[name][:2]
    own = {"space": space} if name.startswith("own") else {}
    own |= {"model": saved_models.network(name)} if network is saved_models.Own else {}
    saved = np.load(saved_models.FOLDER / "expected.npz")
    want = {k.split(".")[1]: torch.from_numpy(saved[k]) for k in saved if k.startswith(f"{name}.")}
    liefm.load(saved_models.FOLDER / f"{name}.safetensors", **own).save(tmp_path / "again")
    for path in (saved_models.FOLDER / f"{name}.safetensors", tmp_path / "again"):
        got = saved_models.results(name, liefm.load(path, **own), want["samples"])
        assert_close(got, want, atol=1e-4, rtol=1e-4)


def test_a_run_of_the_fourier_network_resumes_in_a_flow_whose_default_is_the_grid(tmp_path):
    points, options = sphere.uniform(50), {"steps": 3, "checkpoint": tmp_path / "run"}
    whole = liefm.fit(liefm.Flow(sphere, model=liefm.FourierMLP(3)), points, **options)
    assert liefm.fit(liefm.Flow(sphere), points, resume=True, **options) == whole


def test_a_version_1_checkpoint_resumes(tmp_path):
    shutil.copy(saved_models.FOLDER / "run.checkpoint", tmp_path / "run")
    want = np.load(saved_models.FOLDER / "expected.npz")["losses"]
    assert saved_models.checkpointed_run(tmp_path / "run", True) == pytest.approx(want, rel=1e-3)


def test_a_version_1_model_trains_on_with_thin_data():
    flow, v = liefm.load(saved_models.FOLDER / "se3.safetensors"), torch.randn(200, 6)
    v[:, 2] *= 1e-3
    v[:, 3:5] *= 1e-3
    assert max(liefm.fit(flow, liefm.se3.exp(v), 3, batch_size=64).losses) < 5


def test_a_version_1_state_dict_loads_inside_another_module():
    path = saved_models.FOLDER / "sphere_context.safetensors"
    holder = torch.nn.ModuleDict(
        {"flow": liefm.Flow(sphere, model=saved_models.network(path.stem))}
    )
    holder.load_state_dict(safetensors.torch.load_file(path))
    assert_close(*(saved_models.results(path.stem, f) for f in (holder.flow, liefm.load(path))))


def test_any_flipped_bit_is_refused(tmp_path):
    path = tmp_path / "model"
    small(sphere, width=4).save(path)
    whole = path.read_bytes()
    for place in range(0, len(whole), 7):
        broken = bytearray(whole)
        broken[place] ^= 1 << place % 8
        path.write_bytes(broken)
        with pytest.raises(ValueError, match="model"):
            liefm.load(path)


@pytest.mark.parametrize(("name", "value"), [("model.layers.0.bias", "nan"), ("path.unit", "0")])
def test_an_impossible_value_in_a_version_1_model_is_refused(name, value, tmp_path):
    source = saved_models.FOLDER / "sphere.safetensors"
    tensors = safetensors.torch.load_file(source)
    tensors[f"flow.{name}"][0] = float(value)
    with safetensors.safe_open(source, "pt") as file:
        safetensors.torch.save_file(tensors, tmp_path / "model", file.metadata())
    with pytest.raises(ValueError, match="is damaged"):
        liefm.load(tmp_path / "model")


def test_a_broken_flow_does_not_replace_a_model(tmp_path):
    flow = small(sphere)
    flow.notes["columns"] = ["é", 2]
    flow.save(tmp_path / "model")
    flow.model.layers[0].weight.data[0, 0] = torch.nan
    with pytest.raises(ValueError, match="the flow is broken, and was not saved"):
        flow.save(tmp_path / "model")
    assert liefm.load(tmp_path / "model").notes == {"columns": ["é", 2]}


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
    version = changes.pop("version", "2")
    metadata |= {"version": version, "flow": json.dumps(json.loads(metadata["flow"]) | changes)}
    tensors = safetensors.torch.load(path.read_bytes())
    metadata["sha256"] = storage._checksum(metadata["flow"], tensors)
    path.write_bytes(safetensors.torch.save(tensors, metadata))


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
        (lambda p: p.write_bytes(p.read_bytes()[:-5000] + bytes(5000)), "is damaged"),
        (lambda p: torch.save({"weights": 1}, p), "not a safetensors file"),
        (lambda p: safetensors.torch.save_file({"x": torch.ones(1)}, p), "another program"),
        (lambda p: rewrite(p, version="3"), "format version is 3.*upgrade liefm"),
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
