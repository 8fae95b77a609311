"""`cumulative` and `chain`, against a loop of matrix products in float64."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from test_own_spaces import rebuilt
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from liefm import se3, sl2, so3
from liefm.kernels import backend

BODY = [-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19, 20, 21]
FOREST = [3, -1, 0, 1, -1, 4, 1]  # two roots, and children before their parents


def by_loop(g, parents):
    known = {-1: torch.eye(g.shape[-1], dtype=g.dtype)}
    while len(known) <= len(parents):
        for node, parent in enumerate(parents):
            if node not in known and parent in known:
                known[node] = known[parent] @ g[..., node, :, :]
    return torch.stack([known[node] for node in range(len(parents))], -3)


def check(group, batch, parents, dtype=torch.float64, device="cpu"):
    """Values, and gradients along the group. `parents` is a tree, or the length of a sequence."""
    tree = list(range(-1, parents - 1)) if isinstance(parents, int) else parents
    v = torch.randn(*batch, len(tree), group.dim, dtype=torch.float64)
    v = (v * (0.5 if group.compact else 1 / len(tree) ** 0.5)).requires_grad_()
    want = by_loop((group.matrices if len(group.shape) == 1 else group).exp(v), tree)
    g = group.exp(v.to(device, dtype))
    got = group.cumulative(g) if isinstance(parents, int) else group.chain(g, parents)
    assert got.dtype == dtype
    got = (group.to_matrix(got) if len(group.shape) == 1 else got).cpu().double()
    cotangent = torch.randn_like(want)
    gradients = [torch.autograd.grad(y, v, cotangent)[0] for y in (got, want)]
    for a, b in ((got, want), gradients):
        assert (a - b).abs().max() <= 200 * torch.finfo(dtype).eps * b.abs().max()


@pytest.mark.parametrize(
    ("group", "batch", "parents"),
    [(se3, (3,), BODY), (so3, (2, 19), FOREST), (so3, (2,), 131)],
    ids=["body", "forest", "chunks"],
)
def test_on_every_back_end(group, batch, parents, dtype, device):
    if backend.current() == "triton" and (dtype == torch.float64 or parents is BODY):
        pytest.skip("the interpreter is slow, and the other cases run the same source")
    check(group, batch, parents, dtype, device)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("group", [so3, se3, sl2, se3.quaternions("xyzw")], ids=str)
def test_every_group_and_length(group):
    for batch, parents in (((), 1), ((), 2), ((70,), 30), ((3,), 1000), ((), 961), ((65,), BODY)):
        check(group, batch, parents)


def test_a_matrix_group():
    check(rebuilt(se3), (2,), 9)
    check(rebuilt(so3), (2,), FOREST)


def test_a_product_of_a_million_rotations_is_a_rotation():
    step = torch.tensor([3e-4, -2e-4, 1e-4])
    products = so3.cumulative(so3.exp(step).expand(1_000_000, 3, 3))
    assert so3.contains(products, 1e-6).all()
    assert so3.distance(products[-1], so3.exp(1e6 * step)) < 2e-3
    assert so3.contains(so3.cumulative(so3.uniform(500).round(decimals=2)), 1e-3).all()
    turns = sl2.cumulative(sl2.exp(torch.tensor([0.1, -1, 1])).expand(1_000_000, 2, 2))
    assert sl2.contains(turns, 1e-5).all()


@pytest.mark.parametrize("path", [backend.instruction_sets()[0], "torch"])
def test_a_bad_element_spoils_what_follows_it_alone(path):
    g = so3.uniform((2, 400))
    g[0, 250] *= 2
    g.requires_grad_()
    with backend.use(path):
        products = so3.cumulative(g)
        bad = products.isnan().all((2, 3))
        (gradient,) = torch.autograd.grad(products[~bad].sum(), g, retain_graph=True)
        assert torch.autograd.grad(products[0, -1].sum(), g)[0][0, :251].isnan().all()
        tree = so3.chain(g[0, 247:254], FOREST)
    assert bad.nonzero().tolist() == [[0, i] for i in range(250, 400)]
    assert gradient.isfinite().all()
    assert not gradient[0, 250:].any()
    assert tree.isnan().all((1, 2)).tolist() == [True, False, True, True, False, False, False]


def test_layouts_dtypes_and_kinds_of_parents():
    g = se3.exp(torch.randn(24, 5, 6)).transpose(0, 1)
    want = se3.chain(g.contiguous(), BODY)
    for parents in (tuple(BODY), np.array(BODY), torch.tensor(BODY, dtype=torch.int32)):
        assert torch.equal(se3.chain(g, parents), want)
    assert torch.equal(se3.chain(g.half(), BODY), se3.chain(g.half().float(), BODY).half())
    assert se3.cumulative(g[:0]).shape == (0, 24, 4, 4)
    assert se3.cumulative(g[:, :0]).shape == se3.chain(g[:, :0], []).shape == (5, 0, 4, 4)
    assert se3.chain(g.to("meta"), BODY).shape == want.shape


@pytest.mark.parametrize(
    "f", [se3.cumulative, lambda g: se3.chain(g, FOREST)], ids=["line", "tree"]
)
def test_transforms(f):
    g = se3.exp(torch.randn(2, 7, 6, dtype=torch.float64)).requires_grad_()
    assert gradcheck(f, g, check_batched_grad=True, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(
        lambda v: f(se3.exp(v)), se3.log(g).detach().requires_grad_(), fast_mode=True
    )
    assert_close(torch.vmap(f)(g), f(g))
    want = torch.autograd.grad(f(g).sin().sum(), g)[0]
    assert_close(torch.func.grad(lambda g: f(g).sin().sum())(g), want)
    compiled = torch.compile(f, fullgraph=True, backend="aot_eager")
    assert_close(torch.autograd.grad(compiled(g).sin().sum(), g)[0], want)


@pytest.mark.parametrize(
    ("parents", "error", "message"),
    [
        ([-1, 0], ValueError, "g has 3 nodes, but parents has 2"),
        ([-1, 0, 3], ValueError, r"parents\[2\] is 3"),
        ([-1, 2, 1], ValueError, "parents has a cycle: node 1"),
        ([0, 0, 1], ValueError, "parents has a cycle: node 0"),
        ([-1, 0, math.nan], TypeError, "parents must be one list of whole numbers"),
        (None, TypeError, "parents must be one list of whole numbers"),
    ],
)
def test_bad_parents(parents, error, message):
    with pytest.raises(error, match=f"so3.chain: {message}"):
        so3.chain(so3.identity(3), parents)


def test_the_triton_kernels_compile_without_spills():
    pytest.importorskip("triton")
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    command = [sys.executable, Path(__file__).parents[1] / "bench" / "offline_scan.py"]
    rows = json.loads(subprocess.check_output(command, env=environment))
    assert [row["spilled"] for row in rows] == [0] * 8
