"""Model quality at default settings.

earth FILE...   test NLL on three random 80/10/10 splits, beside a kernel estimate on the same ones
race FILE       a plain flow_matching loop for 10 minutes, and how soon liefm is as good
boards FOLDER   checkerboards: the default flow, half precision, reflow, and a coupling flow
"""

import argparse
import math
import runpy
import time
from pathlib import Path

import pandas as pd
import torch
from matplotlib.figure import Figure
from report import markdown
from test_flows import PlainMLP, peer_sampler
from timing import median_seconds

import liefm
from liefm import sphere
from liefm.paper.boards import BOARDS

CPU = torch.device("cpu")


def split(points, seed):
    """Training, validation and test points."""
    points = points[torch.randperm(len(points), generator=torch.Generator().manual_seed(seed))]
    tenth = len(points) // 10
    return points[2 * tenth :], points[:tenth], points[tenth : 2 * tenth]


def kernel_nll(train, validation, test):
    """von Mises-Fisher kernels on the training points, with 13 widths weighted on validation."""
    kappa = torch.logspace(-3.5, 0, 13, dtype=torch.float64) ** -2

    def scores(points):
        gap = torch.cdist(points.double(), train.double()).square() / 2
        sums = torch.stack([(-k * gap).logsumexp(1) for k in kappa], 1)
        return sums + (kappa / (-2 * math.pi * len(train) * torch.expm1(-2 * kappa))).log()

    held, weights = scores(validation), torch.ones(13)
    for _ in range(200):
        weights = (held + weights.log()).softmax(1).mean(0)
    return -(scores(test) + weights.log()).logsumexp(1).mean().item()


def timed(f):
    start = time.perf_counter()
    return f(), time.perf_counter() - start


def fitted_nll(parts, seed, **options):
    (train, validation, test), flow = parts, liefm.Flow(sphere)
    seconds = timed(lambda: liefm.fit(flow, train, seed=seed, validation=validation, **options))[1]
    return {"liefm": -flow.log_prob(test).mean().item(), "seconds": seconds}


def earth(*paths):
    for path in paths:
        splits = [split(liefm.data.read(path, sphere), seed) for seed in range(3)]
        frame = pd.DataFrame(
            {"kernels": kernel_nll(*parts)} | fitted_nll(parts, seed)
            for seed, parts in enumerate(splits)
        )
        frame.loc["mean"] = frame.mean()
        print(f"{Path(path).name}\n\n{markdown(frame.reset_index(names='split'))}", flush=True)


def race(path, seconds=600):
    from flow_matching.path import GeodesicProbPath
    from flow_matching.path.scheduler import CondOTScheduler
    from flow_matching.utils.manifolds import Sphere

    torch.manual_seed(0)
    parts, manifold, model = split(liefm.data.read(path, sphere), 0), Sphere(), liefm.MLP(3)
    for layer in model.layers:
        layer.reset_parameters()  # torch's own initial weights
    plain, curves = PlainMLP(model), GeodesicProbPath(CondOTScheduler(), manifold)
    optimiser, start, steps = torch.optim.Adam(plain.parameters()), time.perf_counter(), 0
    while (spent := (time.perf_counter() - start) / float(seconds)) < 1:
        optimiser.param_groups[0]["lr"] = 1e-3 * min(1.0, 2 * (1 - spent))
        t = torch.rand(512)
        sample = curves.sample(
            sphere.uniform(512), parts[0][torch.randint(len(parts[0]), (512,))], t
        )
        loss = (
            (manifold.proju(sample.x_t, plain(sample.x_t, t[:, None])) - sample.dx_t)
            .square()
            .mean()
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        steps += 1
    # The same ODE, scored by the same solver.
    goal = -liefm.Flow(sphere, model=model).log_prob(parts[2]).mean().item()
    print(f"plain loop: test NLL {goal:.3f} after {steps} steps, {seconds} s", flush=True)
    for steps in (250, 500, 1000, 2000, 4000, 8000, 12_000):
        result = fitted_nll(parts, 0, steps=steps)
        print(
            f"liefm: test NLL {result['liefm']:.3f} after {steps} steps, {result['seconds']:.0f} s",
            flush=True,
        )
        if result["liefm"] <= goal:
            break


def _peer_rate(flow):
    """Samples a second of flow_matching's solver on the same network, with 40 evaluations."""
    x, solve = torch.randn(20_000, flow.path.size), peer_sampler(lambda x, t: flow.model(x, t), CPU)
    onednn, liefm.nn.linear.ONEDNN = liefm.nn.linear.ONEDNN, False  # plain nn.Linear
    seconds = min(timed(lambda: solve(x))[1] for _ in range(2))
    liefm.nn.linear.ONEDNN = onednn
    return len(x) / seconds


def boards(folder):
    figure, rows = Figure(figsize=(10, 4), layout="constrained"), []
    coupling = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "coupling_flow.py"))
    for (name, board), axes in zip(BOARDS.items(), figure.subplots(1, 2, sharey=True), strict=True):
        points, test, teacher = (
            board.sample(1_000_000),
            board.sample(1000, seed=1),
            liefm.Flow(board.space),
        )
        seconds = timed(lambda: liefm.fit(teacher, points, 4000))[1]
        print(f"{name}: trained in {seconds:.0f} s, test NLL {-teacher.log_prob(test).mean():.3f}")
        straight, seconds = timed(lambda: liefm.reflow(teacher))
        distilled, more = timed(lambda: liefm.reflow(teacher, distill=4))
        print(f"reflow {seconds:.0f} s, with distilling {more:.0f} s")
        print(
            f"straightness {liefm.straightness(teacher):.4f}, after reflow {liefm.straightness(straight):.4f}"
        )
        runs = [
            (label, flow, n // 2, "full")
            for label, flow in (("teacher", teacher), ("reflow", straight))
            for n in (2, 4, 8, 16, 40)
        ]
        peer = _peer_rate(teacher)
        for label, flow, steps, precision in [
            *runs,
            ("teacher, half", teacher, 20, "half"),
            ("distilled", distilled, 4, "full"),
            ("distilled, half", distilled, 4, "half"),
        ]:
            share, variation = board.score(flow.sample(30_000, steps, 1, precision=precision))
            rate = 20_000 / median_seconds(
                lambda: flow.sample(20_000, steps, 1, precision=precision), CPU
            )
            evaluations = steps if flow.distilled else 2 * steps
            rows.append(
                {
                    "board": name,
                    "flow": label,
                    "evaluations": evaluations,
                    "in cells, %": 100 * share,
                }
            )
            rows[-1] |= {
                "total variation": variation,
                "samples a second": rate,
                "times the peer": rate / peer,
            }
        for label, part in (
            pd.DataFrame(rows)
            .query("board == @name and ~flow.str.endswith('half')")
            .groupby("flow")
        ):
            axes.semilogx(part["evaluations"], part["in cells, %"], "o-", label=label, base=2)
        axes.set(title=name, xlabel="network evaluations", ylabel="in the right cells, %")
        axes.legend()
    print(markdown(pd.DataFrame(rows)))
    figure.savefig(Path(folder) / "reflow.png", dpi=100)
    law, seconds = timed(lambda: coupling["train"](points, 1000))
    share, nll = board.score(law.sample((50_000,)))[0], -law.log_prob(test).mean()
    rate = 20_000 / median_seconds(lambda: law.sample((20_000,)), CPU)
    print(
        f"coupling flow on the {name}: {seconds:.0f} s, {share:.1%} in cells, NLL {nll:.3f}, "
        f"{rate:,.0f} samples a second"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("job", choices=["earth", "race", "boards"])
    parser.add_argument("arguments", nargs="+")
    options = parser.parse_args()
    globals()[options.job](*options.arguments)
