"""Whole workloads against their peers and a copy of the same bytes. report.py makes the ratios."""

import math
from functools import lru_cache
from typing import NamedTuple

import catalog
import numpy as np
import pytest
import torch
from workloads import WORKLOADS

QUICK = ("pose graph: residuals", "splat covariances")


class Case(NamedTuple):
    workload: str
    size: int
    backward: bool


def pytest_generate_tests(metafunc):
    quick = metafunc.config.getoption("--scope") == "quick"
    rows = [
        (Case(name, size, backward), contender)
        for name, workload in WORKLOADS.items()
        for backward in (False, True)[: 1 + bool(workload.trained)]
        # The largest size comes first, as Inductor chooses its vectors for the first that it sees.
        for size in ([67] if quick else workload.sizes[::-1])
        for contender in [*workload.contenders, "copy"]
        if not quick or (name in QUICK and contender not in ("compiled", "jax"))
    ]
    ids = [f"{c.workload}-{c.size}-{'backward' if c.backward else 'forward'}-{x}" for c, x in rows]
    metafunc.parametrize(("case", "contender"), rows, ids=ids)


def _in_torch(f, inputs, trained, cotangents):
    """A call that gives the outputs, and then the gradients of the first `trained` inputs."""
    if not trained:
        return lambda: catalog.outputs(f(*inputs))
    leaves = [x.detach().requires_grad_() for x in inputs[:trained]]

    def both():
        outputs = catalog.outputs(f(*leaves, *inputs[trained:]))
        return *outputs, *torch.autograd.grad(outputs, leaves, cotangents)

    return both


def _with_adam(loss, inputs):
    """Steps so short that every contender stays at the same loss."""
    step = inputs[0].clone().requires_grad_()
    optimiser = torch.optim.Adam([step], lr=1e-12, fused=True)

    def train():
        optimiser.zero_grad()
        (value := loss(step, *inputs[1:])).backward()
        optimiser.step()
        return value, step.grad

    return train


def _in_jax(f, inputs, trained, cotangents):
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", inputs[0].dtype == torch.float64)
    inputs, cotangents = ([jax.numpy.asarray(x.cpu()) for x in xs] for xs in (inputs, cotangents))

    @jax.jit
    def both(inputs, cotangents):
        if not trained:
            return catalog.outputs(f(*inputs))
        y, pull_back = jax.vjp(
            lambda *x: catalog.outputs(f(*x, *inputs[trained:])), *inputs[:trained]
        )
        return *y, *pull_back(tuple(cotangents))

    return lambda: jax.block_until_ready(both(inputs, cotangents))


def _runner(workload, f, inputs, trained, cotangents):
    return _with_adam(f, inputs) if workload.adam else _in_torch(f, inputs, trained, cotangents)


@lru_cache(maxsize=1)
def _problem(case, device):
    """The inputs, cotangents for the outputs, and liefm's results."""
    workload = WORKLOADS[case.workload]
    torch.manual_seed(0)
    inputs = [
        x.to(device, workload.dtype if x.is_floating_point() else None)
        for x in workload.inputs(case.size)
    ]
    ours = workload.contenders["liefm"]
    cotangents = [torch.randn_like(y) for y in catalog.outputs(ours(*inputs))]
    want = _runner(workload, ours, inputs, workload.trained * case.backward, cotangents)()
    return inputs, cotangents, [y.detach().clone() for y in want]


@lru_cache(maxsize=1)
def _compiled(name):
    torch.compiler.reset()
    torch._dynamo.config.recompile_limit = 64  # past it, a "compiled" peer would run eagerly
    return torch.compile(WORKLOADS[name].contenders["compiled"], fullgraph=True, dynamic=False)


def _copy(inputs, cotangents, want, backward):
    """Moves as many bytes as the workload must, into memory that is already mapped."""
    moved = [*inputs, *want, *([*inputs, *cotangents] if backward else ())]
    source = torch.rand(sum(x.nbytes for x in moved) // 8, device=inputs[0].device)
    target = source.clone()
    return lambda: target.copy_(source)


def _along_the_group(x, gradient):
    """Formulas that agree on a group may differ off it, and so may their gradients."""
    if x.shape[-2:] not in ((3, 3), (4, 4)):
        return gradient
    body = x[..., :3, :3].mT @ gradient[..., :3, :]
    return torch.cat([body[..., :3] - body[..., :3].mT, body[..., 3:]], -1)


def _check(got, want, leaves):
    """The last results are the gradients of `leaves`."""
    got = [y.detach() if torch.is_tensor(y) else torch.from_numpy(np.array(y)) for y in got]
    for k, (a, b) in enumerate(zip(got, want, strict=True), len(leaves) - len(want)):
        a, b = (_along_the_group(leaves[k], y.to(b)) if k >= 0 else y.to(b) for y in (a, b))
        miss = (a - b).abs().nan_to_num(math.inf).flatten()[:1_000_000]
        # Peers are far less accurate at their hard points, so this only shows it is the same job.
        assert miss.quantile(0.99, interpolation="higher") < 5e-3 * b.square().mean().sqrt()


def test_workload(timed, device, case, contender):
    workload = WORKLOADS[case.workload]
    inputs, cotangents, want = _problem(case, device)
    trained, f = workload.trained * case.backward, workload.contenders.get(contender)
    checked, leaves = len(want), inputs[:trained]
    if contender == "copy":
        run = _copy(inputs, cotangents, want, case.backward)
    elif contender == "jax":
        if device.type != "cpu":
            pytest.skip("JAX is timed on the CPU only")
        run = _in_jax(
            f, workload.for_jax(*inputs) if workload.for_jax else inputs, trained, cotangents
        )
        if workload.for_jax:  # its gradients are in other numbers
            checked, leaves = len(want) - trained, []
    else:
        f = _compiled(case.workload) if contender == "compiled" else f
        run = _runner(workload, f, inputs, trained, cotangents)
    try:
        got = run()
    except Exception as error:
        if contender.startswith("liefm"):
            raise
        pytest.skip(f"{contender} cannot run this: {type(error).__name__}")
    if contender != "copy":
        _check(got[:checked], want[:checked], leaves)
    del got
    timed(run, **case._asdict(), contender=contender)
