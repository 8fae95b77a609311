"""Sampling and likelihood against flow_matching, with the same weights and steps."""

import pytest
import torch

import liefm
from liefm.flows.sample.normals import normal_rows

STEPS = 20
PEERS = ["peer", "peer-compiled", "peer-compiled-half"]


class PlainMLP(torch.nn.Module):
    """The same layers, as a user of flow_matching would write them."""

    def __init__(self, model):
        super().__init__()
        self.net = torch.nn.Sequential(
            *(m for layer in model.layers for m in (layer, torch.nn.SiLU()))
        )[:-1]

    def forward(self, x, t):
        return self.net(torch.cat([x, t.expand(len(x), 1).to(x.dtype)], 1))


def pytest_generate_tests(metafunc):
    scope, cuda = (
        metafunc.config.getoption("--scope"),
        metafunc.config.getoption("--device") != "cpu",
    )
    if "size" not in metafunc.fixturenames:
        return
    settings = [(w, n) for w in (64, 512, 1024) for n in (1, 100, 2000)]
    settings += [(256, 20_000), (512, 20_000), (64, 1_000_000)]
    if scope == "full":
        settings = [
            (w, n) for w in (64, 128, 256, 512, 1024) for n in (1, 100, 2000, 20_000, 1_000_000)
        ]
    elif cuda:
        settings = [(64, 1), (512, 1), (64, 1_000_000), (256, 1_000_000), (512, 1_000_000)]
    metafunc.parametrize(("width", "size"), [(32, 50)] if scope == "quick" else sorted(settings))
    metafunc.parametrize(
        "contender", ["liefm", "liefm-half", *PEERS[: 1 if scope == "quick" else None]]
    )


def peer_sampler(velocity, device):
    """flow_matching's midpoint solver or, where that is not installed, the one that it calls."""
    grid = torch.tensor([0.0, 1.0], device=device)
    try:
        from flow_matching.solver import ODESolver
    except ImportError:
        odeint = pytest.importorskip("torchdiffeq").odeint
        options = {"step_size": 1 / STEPS}
        return lambda x: odeint(
            lambda t, x: velocity(x, t), x, grid, method="midpoint", options=options
        )[-1]
    solver = ODESolver(lambda x, t: velocity(x, t))
    return lambda x: solver.sample(x, 1 / STEPS, "midpoint", time_grid=grid)


@pytest.mark.filterwarnings("ignore:.*no bfloat16")
@torch.no_grad()
def test_sample(timed, device, width, size, contender):
    torch.manual_seed(0)
    flow = liefm.Flow(liefm.sphere, "coordinates", liefm.MLP(3, width)).to(device)
    if contender.startswith("liefm"):
        precision = "half" if contender.endswith("half") else "full"

        def f(n=size):
            return flow.sample(n, STEPS, 0, precision=precision)
    else:
        half = torch.bfloat16 if device.type == "cpu" else torch.float16
        dtype = half if contender.endswith("half") else torch.float32
        model = PlainMLP(liefm.MLP(3, width)).to(device)
        model.load_state_dict(PlainMLP(flow.model).state_dict())
        model = model.to(dtype)
        if "compiled" in contender:
            torch.compiler.reset()
            model = torch.compile(model, dynamic=True)
        solve = peer_sampler(lambda x, t: model(x.to(dtype), t).float(), device)
        noise = normal_rows(0, 0, size, 3).to(device)  # not charged to the peer

        def f(n=size):
            return flow.path.decode(solve(noise[:n]))

    few = min(size, 4096)
    assert (f(few) - flow.sample(few, STEPS, 0)).abs().max() < (
        0.05 if contender.endswith("half") else 1e-4
    )
    timed(f, job="sample", setting=f"width {width}, {size:,} samples", contender=contender)


@pytest.mark.filterwarnings("ignore:.*no bfloat16")
@pytest.mark.parametrize("contender", ["liefm", "liefm-half", "peer-compiled-half"])
@pytest.mark.parametrize("distilled", [False, True])
@torch.no_grad()
def test_default_flow(timed, device, distilled, contender, request):
    """The peer runs the same network in the plane, and is given its noise."""
    quick, on_gpu = request.config.getoption("--scope") == "quick", device.type == "cuda"
    if contender.startswith("peer") and (quick or distilled):
        pytest.skip("the peer is timed on the full solve alone")
    count = 8 if quick else 2 ** (16 + 5 * on_gpu + 5 * distilled)
    space = liefm.sphere if distilled else liefm.Euclidean(2)
    flow, steps = liefm.Flow(space).to(device), 1 if distilled or quick else STEPS
    flow.schedule.distilled.fill_(distilled)
    precision = "half" if contender.endswith("half") else "full"
    if contender.startswith("liefm"):

        def f():
            return flow.sample(count, steps, 0, precision=precision)
    else:
        network, noise = torch.compile(flow.model), flow.noise(count, seed=0)
        solve = peer_sampler(lambda x, t: network(x, t).float(), device)

        def f():
            with torch.autocast(device.type):
                return solve(noise)

    setting = f"default flow, {'distilled, ' * distilled}{count:,} samples"
    timed(f, job="sample", setting=setting, contender=contender)


@pytest.mark.parametrize("space", [liefm.sphere, liefm.Euclidean(3)], ids=str)
@pytest.mark.parametrize("contender", ["liefm", "peer"])
def test_likelihood(timed, device, space, contender, request):
    """Both take 4 RK4 steps with the exact divergence, through the 5 x 512 MLP on 3 numbers."""
    solvers = pytest.importorskip("flow_matching.solver")
    torch.manual_seed(0)
    size = 16 if request.config.getoption("--scope") == "quick" else 8192
    flow, points = (
        liefm.Flow(space, model=liefm.MLP(3)).to(device),
        liefm.sphere.uniform(size, device=device),
    )
    solver, noise = solvers.ODESolver(PlainMLP(flow.model)), torch.distributions.Normal(0.0, 1.0)

    def peer(x=points):
        return solver.compute_likelihood(
            x, lambda x: noise.log_prob(x).sum(1), 0.25, "rk4", exact_divergence=True
        )[1]

    def ours(x=points):
        return flow.log_prob(x, steps=4)

    if space is not liefm.sphere:
        assert (peer(points[:16]) - ours(points[:16])).abs().max() < 1e-2
    timed(
        ours if contender == "liefm" else peer,
        job="log_prob",
        setting=f"{space}, {size:,} points",
        contender=contender,
    )


@pytest.mark.parametrize("count", [64, 65_536])
@pytest.mark.parametrize("job", ["so3.uniform", "so3.igso3", "so3.pairwise_distance"])
@pytest.mark.parametrize("contender", ["liefm", "peer"])
def test_other_calls(timed, device, job, count, contender):
    """Against RoMa, and for IGSO(3) against a lookup in a table that is built beforehand."""
    roma, so3 = pytest.importorskip("roma"), liefm.so3
    g, sigma = so3.uniform(round(count**0.5), device=device), torch.tensor(0.7, device=device)
    table = so3.log(so3.igso3(sigma, 4096)).norm(dim=1).sort()[0]

    def lookup():
        axis = torch.nn.functional.normalize(torch.randn(count, 3, device=device))
        return roma.rotvec_to_rotmat(axis * table[torch.randint(4096, (count, 1), device=device)])

    calls = {
        "so3.uniform": (
            lambda: so3.uniform(count, device=device),
            lambda: roma.random_rotmat(count, device=device),
        ),
        "so3.igso3": (lambda: so3.igso3(sigma, count), lookup),
        "so3.pairwise_distance": (
            lambda: so3.pairwise_distance(g, g),
            lambda: roma.rotmat_geodesic_distance(g[:, None], g),
        ),
    }
    timed(
        calls[job][contender == "peer"],
        job="other calls",
        setting=f"{job}, {count:,}",
        contender=contender,
    )
