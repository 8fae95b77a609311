"""Any batch shape and memory layout gives what a contiguous one does."""

import os
import subprocess
import sys
import weakref

import catalog
import pytest
import torch
from catalog import NAMES
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from liefm import sl2, so3
from liefm.formulas.catalog import FORMULAS
from liefm.kernels import backend, memory

# Between them these load and store every size of element.
SOME = ["se3.interpolate", "so3.retract", "sl2.act", "so2.exp", "so3.to_wxyz", "so3.contains"]


def unaligned(x):
    return x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x)


def transposed(x):
    return x.mT.contiguous().mT if x.dim() > 1 else x


def reversed_dimensions(x):
    order = list(range(x.dim()))[::-1]
    return x.permute(order).contiguous().permute(order)


def sliced(x):
    return x.new_empty([n + 1 for n in x.shape])[tuple(slice(1, None) for _ in x.shape)].copy_(x)


def every_other(x):
    return x.repeat_interleave(2, 0)[::2] if x.dim() else x


LAYOUTS = [torch.clone, unaligned, transposed, reversed_dimensions, sliced, every_other]


@pytest.mark.parametrize("name", NAMES)
def test_empty_and_unbatched(name):
    formula = FORMULAS[name]
    for batch in ((), (0,), (2, 0, 3), (1, 1)):
        inputs = catalog.operands(name, batch)
        shapes = [y.shape for y in catalog.values_and_gradients(name, inputs)]
        assert shapes[: len(formula.outputs)] == [batch + shape for shape in formula.outputs]


@pytest.mark.parametrize("name", SOME)
@pytest.mark.parametrize("layout", LAYOUTS[1:], ids=lambda f: f.__name__)
def test_layouts(name, layout, dtype, device):
    for batch in ((147,), (5, 7), (2, 70)):
        inputs = catalog.operands(name, batch, dtype, device)
        got = catalog.values_and_gradients(name, [layout(x) for x in inputs])
        assert_close(got, catalog.values_and_gradients(name, inputs))


@pytest.mark.parametrize("name", SOME)
@pytest.mark.parametrize("instruction_set", backend.instruction_sets())
def test_every_tail_length(name, instruction_set, dtype):
    with backend.use(instruction_set):
        inputs = catalog.operands(name, (140,), dtype)
        whole = catalog.values_and_gradients(name, inputs)
        for n in [*range(1, 36), *range(126, 140)]:
            for layout in LAYOUTS:
                got = catalog.values_and_gradients(name, [layout(x[:n]) for x in inputs])
                assert_close(got, [y[:n] for y in whole], rtol=0, atol=0)


def check_broadcast(name, inputs, tolerance):
    """Against expanded operands, whose gradients autograd sums."""
    shapes = FORMULAS[name].inputs
    batch = torch.broadcast_shapes(
        *(x.shape[: x.dim() - len(s)] for x, s in zip(inputs, shapes, strict=True))
    )
    full = [x.expand(batch + s).contiguous() for x, s in zip(inputs, shapes, strict=True)]
    got, want = catalog.values_and_gradients(name, inputs), catalog.values_and_gradients(name, full)
    for a, b in zip(got, want, strict=True):
        assert_close(a, b.double().sum_to_size(a.shape).to(a.dtype), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    "batches",
    [
        [(), (300,), ()],
        [(3, 1), (3, 130), (130,)],
        [(70, 1), (1, 3), (70, 3)],
        [(2, 1, 5), (4, 1), (2, 1, 1)],
        [(1,), (0,), ()],
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["se3.interpolate", "so3.act"])
def test_broadcasting(name, batches, dtype, device):
    check_broadcast(
        name, catalog.operands(name, batches, dtype, device), 200 * torch.finfo(dtype).eps
    )


@given(
    sizes=st.lists(st.sampled_from([1, 2, 3, 17, 67]), min_size=1, max_size=3),
    kept=st.lists(st.lists(st.booleans(), min_size=3, max_size=3), min_size=3, max_size=3),
    layouts=st.lists(st.sampled_from(LAYOUTS), min_size=3, max_size=3),
)
def test_any_mix_of_broadcasting_and_layout(sizes, kept, layouts):
    batches = [tuple(n if keep else 1 for n, keep in zip(sizes, row, strict=False)) for row in kept]
    inputs = [f(x) for f, x in zip(layouts, catalog.operands("so3.retract", batches), strict=True)]
    check_broadcast("so3.retract", inputs, 1e-11)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize(
    "batches",
    [[(), (50_001,)], [(301, 1), (1, 203)], [(20_001, 1), (20_001, 3)], [(3, 1, 70), (99, 1)]],
    ids=str,
)
def test_threads_share_summed_gradients(batches):
    check_broadcast("so3.compose", catalog.operands("so3.compose", batches), 1e-11)


def test_expanded_input_stride_zero_gradient_and_number(dtype, device):
    g, v, _ = catalog.operands("so3.retract", [(), (37,), ()], dtype, device)
    v.requires_grad_()
    (got,) = torch.autograd.grad(so3.retract(g.expand(37, 3, 3), v, 0.1).sum(), v)
    full = so3.retract(g.repeat(37, 1, 1), v, v.new_full((37,), 0.1))
    assert_close(
        got,
        torch.autograd.grad(full, v, torch.ones_like(full))[0],
        rtol=1e-14,
        atol=10 * torch.finfo(dtype).eps,
    )


def test_an_unused_output_and_an_unwanted_gradient(device):
    g0, g1, t = catalog.operands("so3.interpolate", device=device)
    g1.requires_grad_()
    (got,) = torch.autograd.grad(so3.interpolate(g0, g1, t)[1].sum(), g1)
    assert_close(got, torch.autograd.grad(so3.difference(g0, g1).sum(), g1)[0])


def test_lazily_negated_input():
    v = torch.randn(5, 3, dtype=torch.complex64).conj().imag
    assert v.is_neg()
    assert_close(so3.exp(v), so3.exp(v.resolve_neg()))


def test_tensors_with_no_memory():
    zeros = torch._efficientzerotensor((4, 3))
    for v in (zeros, zeros[1:]):
        assert torch.equal(so3.exp(v), torch.eye(3).expand(len(v), 3, 3))
    v = torch.randn(3, 3, requires_grad=True)
    assert not torch.autograd.grad(so3.log(so3.exp(v)), v, zeros[1:])[0].any()
    freed = torch.randn(4, 3)[1:]
    freed.untyped_storage().resize_(0)
    with pytest.raises((ValueError, RuntimeError), match="storage"):
        so3.exp(freed)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_every_half_precision_number_is_read_and_rounded_as_torch_does(half, device):
    if half == torch.bfloat16 and backend.current() == "triton":
        pytest.skip("Triton's interpreter rounds bfloat16 towards zero")
    numbers = torch.arange(-(2**15), 2**15, 29 if backend.current() == "triton" else 1)
    x = numbers.short().view(half).to(device)[:, None].expand(-1, 2)
    for factor in (1.0, 1.5, 0.3):
        g = torch.tensor([[factor, 0], [0, 1 / factor]], dtype=half, device=device)
        want = sl2.act(g.float(), x.float()).to(half)
        assert_close(sl2.act(g, x), want, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda f: f.__name__)
def test_half_precision_gradients_are_rounded_once(layout, device):
    inputs = catalog.operands("so3.retract", [(3, 1), (3, 150), ()], torch.float16, device)
    inputs = [layout(x).requires_grad_() for x in inputs]
    cotangent = layout(torch.randn(3, 150, 3, 3).to(inputs[0]))
    got = torch.autograd.grad(so3.retract(*inputs), inputs, cotangent)
    want = torch.autograd.grad(so3.retract(*(x.float() for x in inputs)), inputs, cotangent.float())
    assert_close(got, want, rtol=1e-3, atol=1e-6)


def allocated(f):
    with torch.profiler.profile(profile_memory=True) as profile:
        f()
    events = profile.profiler.kineto_results.events()
    return sum(e.nbytes() for e in events if e.name() == "[memory]" and e.nbytes() > 0)


def test_a_call_allocates_its_outputs_alone_and_keeps_its_inputs():
    g0, g1, t = catalog.operands("so3.interpolate", [(100, 1), (50,), ()], torch.float32)
    assert allocated(lambda: so3.interpolate(g0, g1, t)) == 5000 * 12 * 4
    halves = g0.half(), g1.half(), t
    assert allocated(lambda: so3.interpolate(*halves)) == 5000 * 12 * 2
    distances = so3.distance(g0.requires_grad_(), g1.requires_grad_())
    assert [x.data_ptr() for x in distances.grad_fn.saved_tensors] == [g0.data_ptr(), g1.data_ptr()]
    assert allocated(lambda: torch.autograd.grad(distances, (g0, g1), distances)) == 150 * 9 * 4


def test_a_large_result_is_an_ordinary_tensor():
    g, big = so3.exp(torch.randn(200_000, 3)), torch.randn(300_000, 3, 3)
    torch.cat([big], out=g.resize_(0))
    assert torch.equal(g, big)
    storage = weakref.ref(g.untyped_storage())
    del g
    assert storage() is None


@pytest.mark.parametrize(
    "hold",
    [
        lambda g: g[5:],
        torch.Tensor.detach,
        torch.Tensor.numpy,
        torch.Tensor.untyped_storage,
        torch.Tensor.__dlpack__,
        torch.nn.Parameter,
        lambda g: (g * torch.ones((), requires_grad=True)).sum(),
    ],
)
def test_large_results_reuse_freed_memory_and_never_share_it(hold):
    memory._blocks.clear()
    v = torch.randn(20_000, 3)
    address = so3.exp(v).data_ptr()
    g = so3.exp(v)
    assert g.data_ptr() == address
    holder = hold(g)
    del g
    assert so3.exp(v).data_ptr() != address
    del holder
    assert not so3.exp(v).share_memory_().isnan().any()
    again = so3.exp(v)
    assert again.untyped_storage().resizable()
    assert not again.is_shared()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_freed_results_leave_their_address_space_free():
    program = """
import resource, torch
from liefm import so3
v = torch.randn(3_000_000, 3)
so3.exp(v[:100_000])
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 300_000_000,) * 2)
for n in (2_700_000, 2_800_000, 2_900_000, 3_000_000):
    so3.exp(v[:n])
torch.ones(250_000_000, dtype=torch.uint8)
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=120).returncode == 0


def test_a_large_call_then_a_forked_worker():
    program = """
import torch
from liefm import so3
torch.set_num_threads(2)
v = torch.randn(2, 300_000, 3)
want = so3.exp(v)
loader = torch.utils.data.DataLoader(
    v, batch_size=None, collate_fn=so3.exp, num_workers=1, multiprocessing_context="fork")
assert torch.equal(torch.stack(list(loader)), want)
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=120).returncode == 0


@pytest.mark.skipif(
    not os.environ.get("LIEFM_TEST_HUGE"), reason="needs 15 GB: set LIEFM_TEST_HUGE=1"
)
def test_more_than_2_to_the_31_numbers():
    v = torch.zeros(239_000_000, 3, device="cuda" if torch.cuda.is_available() else "cpu")
    v[-1] = torch.tensor([0.3, -0.4, 1.2])
    g = so3.exp(v)
    assert g.numel() > 2**31
    assert_close(g[-1], so3.exp(v[-1]))
    assert_close(so3.log(g)[-2:], v[-2:])
