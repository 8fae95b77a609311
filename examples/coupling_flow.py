"""A discrete normalizing flow on the sphere: a zuko coupling flow, pushed through exp."""

import math

import torch
import zuko

import liefm
from liefm import sphere
from liefm.paper.boards import BOARDS


def train(points: torch.Tensor, steps: int) -> liefm.Pushforward:
    spline = {"univariate": zuko.transforms.MonotonicRQSTransform, "shapes": [(16,), (16,), (15,)]}
    flow = zuko.flows.NICE(sphere.dim, transforms=6, hidden_features=(64, 64), **spline)
    optimiser = torch.optim.Adam(flow.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        batch = points[torch.randint(len(points), (256,))]
        optimiser.zero_grad()
        (-liefm.Pushforward(flow(), sphere, turns=1).log_prob(batch).mean()).backward()
        torch.nn.utils.clip_grad_norm_(flow.parameters(), 10.0)
        optimiser.step()
        schedule.step()
    return liefm.Pushforward(flow.requires_grad_(False)(), sphere, turns=1)


def main(steps: int = 1000, samples: int = 5000) -> dict[str, float]:
    torch.manual_seed(0)
    board = BOARDS["sphere"]
    law = train(board.sample(20 * samples), steps)
    return {
        "share in the right cells": board.score(law.sample((samples,)))[0],
        "test NLL": -law.log_prob(board.sample(samples, seed=1)).mean().item(),
        "NLL of the uniform law": math.log(4 * math.pi),
    }


if __name__ == "__main__":
    print(main())
