"""The pose of a tetrahedron, given what it looks like. Twelve poses look alike: find them all."""

import itertools

import torch

import liefm
from liefm import so3

CORNERS = torch.tensor([[1.0, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
_MAPS = torch.stack([CORNERS[list(p)].T @ CORNERS / 4 for p in itertools.permutations(range(4))])
SYMMETRIES = _MAPS[so3.contains(_MAPS)]


def appearance(poses: torch.Tensor) -> torch.Tensor:
    """The third moments of the corners, which do not say which corner is which."""
    p = so3.act(poses.unsqueeze(1), CORNERS)
    triples = torch.tensor(list(itertools.combinations_with_replacement(range(3), 3)))
    return p[..., triples].prod(-1).mean(1)


def main(steps: int = 6000, samples: int = 2000) -> dict[str, float]:
    torch.manual_seed(0)
    poses, unseen = so3.uniform(100 * samples), so3.uniform(8)
    flow = liefm.Flow(so3, context=10)
    liefm.fit(flow, poses, steps, context=appearance(poses))

    guesses = flow.sample(samples, seed=0, context=appearance(unseen))  # (8, samples, 3, 3)
    error, mode = so3.pairwise_distance(guesses, so3.compose(unseen[:, None], SYMMETRIES)).min(-1)
    hits = torch.nn.functional.one_hot(mode, 12) * (error < 0.2).unsqueeze(-1)
    liefm.plot.samples(so3, guesses[0], "symmetric_pose.png", "Poses that fit one appearance")
    return {
        "fewest modes found, of 12": (hits.float().mean(1) > 0.02).sum(1).min().item(),
        "median error, degrees": error.median().rad2deg().item(),
    }


if __name__ == "__main__":
    print(main())
