"""The two long examples reach their results in a short run."""

import runpy
from pathlib import Path

import torch
from torch.testing import assert_close

import liefm
from liefm import se3, so3

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_helices_are_learned_at_any_length_and_grow_around_a_motif():
    results = runpy.run_path(str(EXAMPLES / "helices.py"))["main"](steps=400, samples=32)
    noise, _, samples, longer, joined, moved = results.values()
    assert max(samples, longer, joined) < 1.2 < noise / 6
    assert moved < 1e-5


def test_the_helices_network_is_equivariant():
    example = runpy.run_path(str(EXAMPLES / "helices.py"))
    chains = example["helices"](100, 6)
    options = {"noise": "centred", "prediction": "endpoint"}
    flow = liefm.Flow(liefm.Power(se3, 6), model=example["Denoiser"](), **options).adapt(chains)
    motion = se3.from_parts(so3.uniform(), 10 * torch.randn(3))
    moved = flow.endpoint(se3.compose(motion, chains[:4]), 0.3)
    assert_close(moved, se3.compose(motion, flow.endpoint(chains[:4], 0.3)), atol=1e-3, rtol=0)


def test_every_pose_of_a_brick_is_found_and_guidance_sharpens_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = runpy.run_path(str(EXAMPLES / "symmetric_pose.py"))["main"](steps=700, samples=100)
    weight, plain, plain_rarest, guided, guided_rarest = results.values()
    assert weight > 10
    assert guided < 0.9 * plain < 18  # a random pose is 70 degrees from the nearest answer
    assert min(plain_rarest, guided_rarest) > 0.15
