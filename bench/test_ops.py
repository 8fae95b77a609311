"""Every op against its peers and a copy of the same bytes. report.py turns the JSON into ratios."""

import math
from functools import cache, lru_cache
from typing import NamedTuple

import catalog
import numpy as np
import peers
import pytest
import torch

from liefm.formulas.catalog import FORMULAS
from liefm.kernels import backend

SIZES = [1, 64, 4096, 65_536, 1_000_003]
HUGE = 16_000_001
CORE = ["so3.exp", "so3.log", "so3.compose", "so3.interpolate", "sl2.exp"]
MAIN = ["so3.exp", "so3.log", "so3.compose", "se3.exp", "se3.log"]
DTYPES = {"f32": torch.float32, "f64": torch.float64}
# The ops that have no peer here are timed in drop_in.py, or with the samplers.
NAMES = [name for name in catalog.NAMES if peers.available(name)]


class Case(NamedTuple):
    op: str
    dtype: str
    layout: str
    size: int
    backward: bool


def _settings(op, scope, cuda):
    """(dtype, layout, size) of one op."""
    layouts = ["contiguous", "strided"] + ["broadcast"] * (len(FORMULAS[op].inputs) > 1)
    if scope == "quick":
        return [("f32", layout, 67) for layout in layouts if op in ("so3.exp", "so3.act")]
    if scope == "main":
        return [("f32", "contiguous", n) for n in SIZES if op in MAIN and n != 64]
    if scope == "full":
        return [(d, layout, n) for d in DTYPES for layout in layouts for n in [*SIZES, HUGE]]
    if cuda:
        return [("f32", "contiguous", n) for n in (64, HUGE)]
    settings = [("f32", "contiguous", n) for n in SIZES]
    if op in CORE:
        settings += [("f64", "contiguous", n) for n in (4096, 65_536, 1_000_003)]
        settings += [("f32", layout, 65_537) for layout in layouts[1:]]
    return settings + [("f32", "contiguous", HUGE)] * (op in CORE[:2])


def _contenders(case, scope, cuda):
    found = ["liefm", "copy"]
    if not cuda:
        found += ["liefm-1-thread"] * (case.size == 65_536)
        found += ["liefm-avx2"] * (case.size >= 4096 and backend.current() == "avx512")
    for library, compiled in peers.available(case.op):
        label = library + "-compiled" * compiled
        skip = library == "scipy" and (case.backward or cuda or case.size == HUGE)
        skip |= compiled and (case.size == 1 or scope == "quick")  # at 1 its guards alone lose
        skip |= scope == "main" and compiled and library in ("kornia", "pypose")
        if scope in ("main", "standard"):
            # Eager rivals only show at small sizes, and kornia and pypose compile slowly.
            slow = not compiled and library not in ("jaxlie", "by_entry")
            rivals = any(c for _, c in peers.available(case.op))
            skip |= (
                slow
                and rivals
                and case.size > 65_537
                and (case.op not in CORE[:2] or case.size == HUGE or scope == "main")
            )
            skip |= (
                compiled
                and library in ("kornia", "pypose")
                and (case.dtype, case.layout) != ("f32", "contiguous")
            )
            skip |= case.size == HUGE and library in ("kornia", "pypose")
            skip |= cuda and (case.op not in CORE or library == "jaxlie" or not compiled)
        found += [label] * (not skip)
    return found


def pytest_generate_tests(metafunc):
    scope, cuda = (
        metafunc.config.getoption("--scope"),
        metafunc.config.getoption("--device") != "cpu",
    )
    rows = [
        (case, contender)
        for op in NAMES
        for setting in _settings(op, scope, cuda)
        for backward in (False, True)[: 1 + FORMULAS[op].differentiable]
        for case in [Case(op, *setting, backward)]
        for contender in _contenders(case, scope, cuda)
    ]
    ids = [
        "-".join(map(str, [*case[:4], "backward" if case.backward else "forward", who]))
        for case, who in rows
    ]
    metafunc.parametrize(("case", "contender"), rows, ids=ids)


@lru_cache(maxsize=1)
def _inputs(op, dtype, layout, size, device):
    torch.manual_seed(0)
    distinct = catalog.operands(op, (min(size, 65_537),), DTYPES[dtype], device)
    inputs = [
        x[torch.arange(size, device=device) % len(x)]
        for x in distinct[: 1 if "contains" in op else None]
    ]
    if layout == "strided":
        inputs = [x.repeat_interleave(2, 0)[::2] for x in inputs]
    if layout == "broadcast":
        inputs[0] = inputs[0][:1]
    want = catalog.outputs(catalog.function(op)(*inputs))
    return inputs, want, [torch.ones_like(y) for y in want]


@lru_cache(maxsize=4)
def _compiled(library, op):
    _forget_other_ops(op)
    f = peers.table(library)[op]
    return torch.compile(lambda *inputs: f(*inputs))


@cache
def _forget_other_ops(op):
    torch.compiler.reset()
    torch._dynamo.config.recompile_limit = 64  # past it, a "compiled" peer would run eagerly


def _in_torch(f, inputs, cotangents, backward, dynamic=False):
    inputs = [x.detach().requires_grad_(backward) for x in inputs]
    for x in inputs if dynamic else ():
        torch._dynamo.maybe_mark_dynamic(x, 0)
    if not backward:
        return lambda: f(*inputs)
    return lambda: (y := f(*inputs), torch.autograd.grad(y, inputs, cotangents))[0]


def _compile_for_large(f, inputs, cotangents, backward):
    """Inductor chooses threads and vectors for the first size it sees, so that is a large one."""
    inputs, cotangents = (
        [x[:1].expand(65_536, *x.shape[1:]).clone() if len(x) > 1 else x for x in xs]
        for xs in (inputs, cotangents)
    )
    _in_torch(f, inputs, cotangents, backward, dynamic=True)()


def _in_jax(f, inputs, cotangents, backward):
    import jax

    jax.config.update("jax_enable_x64", inputs[0].dtype == torch.float64)
    inputs, cotangents = (
        [jax.numpy.asarray(x.cpu().numpy()) for x in xs] for xs in (inputs, cotangents)
    )

    def both(inputs, cotangents):
        y, pull_back = jax.vjp(lambda *x: catalog.outputs(f(*x)), *inputs)
        return y, pull_back(tuple(cotangents))

    if backward:
        jitted = jax.jit(both)
        return lambda: jax.block_until_ready(jitted(inputs, cotangents))[0]
    jitted = jax.jit(f)
    return lambda: jax.block_until_ready(jitted(*inputs))


def _copy(inputs, want, backward):
    """Moves as many bytes as the op must, into memory that is already mapped. Up to 64 elements it
    is one built-in op instead, with its backward pass."""
    if len(want[0]) <= 64:
        return _in_torch(torch.sin, inputs[:1], torch.ones_like(inputs[0]), backward)
    read, written = (sum(x.nbytes for x in xs) for xs in (inputs, want))
    moved = 3 * read + 2 * written if backward else read + written
    source = torch.rand(moved // 8, device=inputs[0].device)
    target = source.clone()
    return lambda: target.copy_(source)


def _check(op, got, want):
    for a, b in zip(catalog.outputs(got), want, strict=True):
        a = a.detach() if isinstance(a, torch.Tensor) else torch.from_numpy(np.array(a[:4096]))
        a, b = a[:4096].cpu().double(), b[:4096].cpu().double()
        if op.startswith("so3.to_") and a.shape[-1] == 4:  # q and -q are one rotation
            a = a * (a * b).sum(-1, keepdim=True).sign()
        # Peers are far less accurate at their hard points, so this only shows it is the same op.
        assert (a - b).abs().nan_to_num(math.inf).quantile(0.99, interpolation="higher") < 2e-3


def test_op(timed, device, case, contender, request):
    inputs, want, cotangents = _inputs(*case[:4], device)
    library, _, variant = contender.partition("-")
    if library == "copy":
        f = _copy(inputs, want, case.backward)
    elif library == "liefm":
        f = _in_torch(catalog.function(case.op), inputs, cotangents, case.backward)
    elif library == "jaxlie":
        f = _in_jax(peers.table(library)[case.op], inputs, cotangents, case.backward)
    elif library == "scipy":
        arrays = [x.numpy() for x in inputs]
        f = lambda: peers.table(library)[case.op](*arrays)  # noqa: E731
    elif variant:
        function = _compiled(library, case.op)
        f = _in_torch(function, inputs, cotangents, case.backward, dynamic=True)
    else:
        f = _in_torch(peers.table(library)[case.op], inputs, cotangents, case.backward)

    if variant == "1-thread":
        request.addfinalizer(lambda threads=torch.get_num_threads(): torch.set_num_threads(threads))
        torch.set_num_threads(1)
    with backend.use("avx2" if variant == "avx2" else backend.current()):
        try:
            if variant == "compiled" and case.size < 65_536 and device.type == "cpu":
                _compile_for_large(function, inputs, cotangents, case.backward)
            got = f()
        except Exception as error:
            if library in ("liefm", "copy"):
                raise
            pytest.skip(f"{contender} cannot run this: {type(error).__name__}")
        if library != "copy":
            _check(case.op, got, want)
        del got
        timed(f, **case._asdict(), contender=contender)
