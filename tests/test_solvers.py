import math

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp
from torch.testing import assert_close

from liefm import integrate, midpoint_step, sl2, so3


def test_exactly_49_steps_that_end_exactly_at_1():
    times = []
    integrate(
        lambda x, t: times.append(t) or x,
        torch.zeros(2, dtype=torch.float64),
        steps=49,
        method="rk4",
    )
    assert len(times) == 4 * 49
    assert (times[0].item(), times[-1].item()) == (0.0, 1.0)
    assert all(t.dim() == 0 for t in times)


@pytest.mark.parametrize(("t0", "t1"), [(1.0, 0.0), (0.5, 1.0), (0, 2)])
def test_any_interval(t0, t1):
    x = integrate(lambda x, t: 2 * t, torch.zeros(3, dtype=torch.float64), steps=5, t0=t0, t1=t1)
    assert_close(x, torch.full_like(x, t1**2 - t0**2))


def test_a_float_step_keeps_float64_accuracy():
    x = torch.ones(1, dtype=torch.float64)
    assert (
        abs(midpoint_step(lambda x, t: x + t, x, 0.1, 0.1).item() - (1 + 0.1 * (1.055 + 0.15)))
        < 1e-15
    )
    g = midpoint_step(lambda g, t: x.expand(3), torch.eye(3).double(), 0.0, 0.1, group=so3)
    assert_close(so3.log(g), 0.1 * x.expand(3), atol=1e-16, rtol=1e-15)


def test_one_time_a_row():
    t, dt, x = torch.tensor([0.0, 1.0, 2.0]), torch.tensor([0.1, 0.2, 0.3]), torch.zeros(3, 3)
    want = (dt * (t + dt / 2))[:, None].expand(3, 3)
    assert_close(midpoint_step(lambda x, t: t[:, None].expand(3, 3), x, t, dt), want)
    g = midpoint_step(lambda g, t: t[:, None].expand(3, 3), so3.exp(x), t, dt, group=so3)
    assert_close(so3.log(g), want)


@pytest.mark.parametrize("group", [None, so3, sl2], ids=str)
@pytest.mark.parametrize(("method", "order"), [("euler", 1), ("midpoint", 2), ("rk4", 4)])
def test_order(group, method, order):
    def field(x, t):
        v = torch.stack([x[0, 1] + t.sin(), x[1, 0] * x[0, 0], 1 - t * x[1, 1]])
        return v if group else x @ so3.hat(v)

    def ambient(t, y):
        x = torch.from_numpy(y).view(start.shape)
        v = field(x, torch.tensor(t, dtype=torch.float64))
        return (x @ group.hat(v) if group else v).flatten().numpy()

    start = (group or so3).exp(torch.tensor([0.3, -0.2, 0.5], dtype=torch.float64))
    want = solve_ivp(ambient, (0, 1), start.flatten().numpy(), "DOP853", rtol=1e-13, atol=1e-13).y[
        :, -1
    ]
    coarse, fine = (
        np.abs(
            integrate(field, start, steps=n, method=method, group=group).flatten().numpy() - want
        ).max()
        for n in (32, 64)
    )
    assert math.log2(coarse / fine) == pytest.approx(order, abs=0.15)


@pytest.mark.parametrize("group", [None, so3], ids=str)
def test_gradients(group):
    def step(v, w, dt):
        field = lambda x, t: (x[:, 0] if group else x) * w * t.view(-1, 1)  # noqa: E731
        return midpoint_step(field, so3.exp(v) if group else v, 0.3, dt, group=group)

    inputs = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True)
        for shape in ((2, 3), (3,), (2,))
    ]
    assert torch.autograd.gradcheck(step, inputs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "steps must be a whole number"),
        ({"steps": 1, "method": "heun"}, "one of euler"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        integrate(lambda x, t: x, torch.zeros(2), **options)


def test_a_field_of_the_wrong_shape():
    with pytest.raises(ValueError, match=r"the field must give shape \(4, 3\), got \(4, 3, 3\)"):
        integrate(lambda g, t: g, so3.uniform(4), steps=1, group=so3)
