"""Formulas that are not in the catalog: odd shapes, many operands, and those that cannot be built."""

import math

import pytest
import torch
from test_layouts import LAYOUTS
from torch.testing import assert_close

from liefm.codegen.program import PASSES, Pass, build, flatten
from liefm.formulas.family import Formula
from liefm.formulas.scalar import SINGLE, apply, fma, require
from liefm.kernels.autograd import wrap


def formula(name, function, inputs, outputs):
    shapes = {f"x{i}": shape for i, shape in enumerate([*inputs, *outputs])}
    takes, gives = tuple(shapes)[: len(inputs)], tuple(shapes)[len(inputs) :]
    return Formula(name, name, function, takes, takes, gives, shapes, True)


SHAPES = [(5,), (), (7, 7), (2, 1, 3, 2), (7,), (70,)]


def _reversed_times_first(*elements):
    factor = flatten(elements)[0]
    return [[factor * x for x in flatten(element)[::-1]] for element in elements]


many = wrap(formula("many", _reversed_times_first, SHAPES, SHAPES))


def test_elements_of_any_shape_and_many_operands(device):
    """Its backward pass has 18 operands."""
    for layout in LAYOUTS[2::2]:
        batches = [(67,)] * (len(SHAPES) - 2) + [(), (2, 1)]
        inputs = [
            layout(torch.randn(b + s, device=device)).requires_grad_()
            for b, s in zip(batches, SHAPES, strict=True)
        ]
        want = [
            x.flip(list(range(-len(s), 0))) * inputs[0][:, 0].expand(2, 67)[(..., *[None] * len(s))]
            for x, s in zip(inputs, SHAPES, strict=True)
        ]
        got = many(*inputs)
        assert_close(list(got), want)
        cotangents = [layout(torch.randn_like(y)) for y in want]
        assert_close(
            *(torch.autograd.grad(y, inputs, cotangents) for y in (got, want)), atol=1e-4, rtol=1e-4
        )


def test_an_element_too_large_for_the_buffers_is_refused():
    with pytest.raises(ValueError, match="at most 100,000"):
        wrap(formula("huge", lambda x: x, [(400, 400)], [(400, 400)]))


def test_an_operation_with_no_derivative_rule_is_refused():
    step = Pass(formula("odd", lambda x: apply("merge", x, x), [()], [()]))
    for reverse in (False, True):
        with pytest.raises(NotImplementedError, match="'merge' has no derivative rule"):
            build(step.derive(reverse), SINGLE)


def test_no_number_is_tested_for_finiteness_twice():
    assert not any(x.op == "fma" for x in build(PASSES["so3_compose"], SINGLE).steps)


def test_a_bound_from_one_side_does_not_stand_for_finiteness():
    def bounded(v):
        a, b, c, d, e = v
        require(a * a + b < 9.0, 1.0 - c * c < 9.0, abs(d) > -1.0, 1.0 / abs(e) < 9.0)
        return a

    f, v = wrap(formula("bounded", bounded, [(5,)], [()])), torch.ones(16, 5)
    for k, bad in enumerate((math.inf, -math.inf, math.nan)):
        v[5 * k : 5 * k + 5].fill_diagonal_(bad)
    assert f(v).isnan().tolist() == [True] * 15 + [False]


def test_fma_has_its_derivative():
    f = wrap(formula("fma", lambda v: fma(*v), [(3,)], [()]))
    v = torch.tensor([2.0, 3.0, math.pi], requires_grad=True)
    assert torch.autograd.grad(f(v), v)[0].tolist() == [3.0, 2.0, 1.0]
