"""`liefm.at(x, index)` gives what `x[index]` does."""

import dataclasses
import sys

import catalog
import pytest
import torch
from test_layouts import LAYOUTS, every_other
from torch.autograd import gradcheck, gradgradcheck
from torch.func import hessian, jacfwd, jacrev, vmap
from torch.testing import assert_close

from liefm import at, fuse, se3, so3
from liefm.kernels import backend


def both_ways(f, *tables):
    """f's value and gradients, with its first argument as `at` and as PyTorch's indexing."""
    for pick in (at, lambda x, index: x[index]):
        leaves = [x.detach().requires_grad_() for x in tables]
        y = f(pick, *leaves)
        weights = torch.arange(y.numel()).cos().view(y.shape).to(y)
        yield y, *torch.autograd.grad(y, leaves, weights)


def test_values_and_gradients(device, dtype, monkeypatch):
    g, v, h = catalog.operands("se3.retract", [(9,), (5,), (4,)], dtype, device)
    i, j = (torch.randint(-n, n, shape, device=device) for n, shape in ((9, (2, 70)), (4, (70,))))

    def f(pick, g, v, h):
        return se3.retract(pick(g, i), pick(v, i[:, :1] % 5), pick(h, every_other(j.int())))

    if backend.current() != "torch":
        monkeypatch.setattr("liefm.kernels.autograd.as_tensors", None)  # it would gather
    tolerance = 100 * torch.finfo(dtype).eps
    assert_close(*both_ways(f, g, v, h), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda f: f.__name__)
@pytest.mark.parametrize("shape", [(), (0,), (1,), (3, 5), (301,)], ids=str)
def test_any_layout_and_batch(layout, shape):
    g, index = catalog.operands("se3.log", (7,))[0], layout(torch.randint(-7, 7, shape))
    assert_close(*both_ways(lambda pick, g: se3.log(pick(g, index)), layout(g)))


@pytest.mark.parametrize("instruction_set", backend.instruction_sets())
def test_a_fused_function_reads_rows_in_place(instruction_set, dtype):
    """Its body loads the rows of a packed table itself, if they have 16 bytes or more."""
    f = fuse(so3, (3,), (5,))(lambda R, x, w: R @ x * w[1:4] + w[0] * w[4])
    tables = [torch.randn(9, *shape, dtype=dtype) for shape in ((3, 3), (3,), (5,))]
    for shape in ((), (7,), (333,), (3, 70), (40, 2)):
        i, j = torch.randint(-9, 9, shape), torch.tensor(-2)

        def picked(pick, R, x, w, i=i, j=j):
            return f(pick(R, i), pick(x, i), pick(w, j))

        for layout in LAYOUTS:
            with backend.use(instruction_set):
                got, want = both_ways(picked, *map(layout, tables))
            assert_close(got[0], want[0], rtol=0, atol=0)
            assert_close(got, want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_half_precision_is_summed_in_float32(half):
    v, index = torch.randn(3, 3).to(half), torch.randint(3, (5000,))
    got, want = (
        torch.autograd.grad(so3.exp(at(x.requires_grad_(), index)).float().sum(), x)[0]
        for x in (v, v.float())
    )
    assert_close(got, want.to(half), rtol=0, atol=0)
    assert_close(so3.exp(at(v, index)), so3.exp(v[index]), rtol=0, atol=0)


@pytest.mark.usefixtures("two_threads")
def test_the_gradient_does_not_depend_on_the_threads():
    v, index, found = torch.randn(500, 3), torch.randint(-500, 500, (100_003,)), []
    for threads in (2, 1):
        torch.set_num_threads(threads)
        found.append(next(both_ways(lambda pick, v: so3.exp(pick(v, index)), v)))
    assert_close(*found, rtol=0, atol=0)
    assert_close(
        found[0],
        list(both_ways(lambda pick, v: so3.exp(pick(v, index)), v))[1],
        rtol=1e-4,
        atol=1e-4,
    )


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("bad", [5, -6, 2**62, -(2**63)])
@pytest.mark.parametrize(("rows", "count"), [(5, 1), (5, 50_000), (0, 3)])
@pytest.mark.parametrize("tracked", [False, True])
def test_an_index_out_of_range(bad, rows, count, tracked):
    index = torch.zeros(count, dtype=torch.long)
    index[-1] = bad
    with pytest.raises(IndexError, match="out of bounds"):
        so3.exp(at(torch.zeros(rows, 3, requires_grad=tracked), index))


@pytest.mark.skipif(torch.cuda.is_available(), reason="the assertion would end the GPU's session")
@pytest.mark.parametrize("bad", [5, -6])
def test_triton_asserts_that_an_index_is_in_range(gpu, bad, monkeypatch):
    builder = sys.modules["triton.runtime.interpreter"].interpreter_builder
    options = dataclasses.replace(builder.options, debug=True, sanitize_overflow=False)
    monkeypatch.setattr(builder, "options", options)
    assert so3.exp(at(torch.zeros(5, 3), torch.tensor([4, -5]))).isfinite().all()
    with pytest.raises(Exception, match="index out of range"):
        so3.exp(at(torch.zeros(5, 3), torch.tensor([0, bad])))


def test_every_transform():
    v, index = torch.randn(4, 3).double().requires_grad_(), torch.tensor([[3, -4], [0, 1]])

    def f(v, pick=at):
        return so3.act(so3.exp(pick(v, index)), pick(v, index[1])).sin()

    def plain(v):
        return f(v, lambda x, i: x[i])

    assert gradcheck(f, v, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(f, v, fast_mode=True)
    for transform in (jacrev, jacfwd, hessian):
        assert_close(transform(f)(v), transform(plain)(v))
    assert_close(vmap(lambda i: so3.exp(at(v, i)))(index), so3.exp(v[index]))
    want = torch.autograd.grad(plain(v).sum(), v)
    compiled = torch.compile(f, fullgraph=True, backend="aot_eager")
    assert_close(torch.autograd.grad(compiled(v).sum(), v), want)
    torch.use_deterministic_algorithms(True)
    try:
        assert_close(torch.autograd.grad(f(v).sum(), v), want)
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_fused_function_with_masks_outer_tensors_and_jacobians():
    gain, index = torch.tensor(2.0), torch.tensor([2, 0, -1])
    f = fuse(so3, (3,), ())(lambda R, x, on: torch.where(on, gain * (R @ x), 0))
    tables = so3.uniform(4).double(), torch.randn(4, 3).double(), torch.arange(4) > 0
    got, want = (
        f.jacobians(*(pick(x, index) for x in tables), argnums=0)
        for pick in (at, lambda x, i: x[i])
    )
    assert_close(got, want, rtol=0, atol=0)


def test_tables_that_are_no_list_of_elements_and_operands_that_need_converting():
    g, v, index = so3.uniform((4, 2)), torch.randn(4, 3), torch.tensor([3, 0, 1])
    assert_close(*both_ways(lambda pick, g: so3.log(pick(g, index)), g))
    assert_close(*both_ways(lambda pick, v: so3.normalize(pick(v, index)), v))
    assert_close(*both_ways(lambda pick, v: so3.retract(g[0, 0], pick(v, index), 2), v))
    assert_close(*both_ways(lambda pick, v: so3.retract(g[0, 0], v[0], pick(index, index % 3)), v))


def test_wrong_arguments():
    v, index = torch.randn(4, 3, requires_grad=True), torch.tensor([0, 1])
    for wrong in (index.float(), index > 0, [0, 1]):
        with pytest.raises(TypeError, match="index must be a tensor of int64 or int32"):
            at(v, wrong)
    with pytest.raises(ValueError, match=r"v must have shape \(..., 3\)"):
        so3.exp(at(v[:, :2], index))
    with pytest.raises(ValueError, match="batch shapes must broadcast"):
        so3.retract(so3.uniform(3), at(v, index))
    g = so3.exp(at(v, index))
    index[0] = 2
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        g.sum().backward()
