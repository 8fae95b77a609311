"""The pose of a brick, from a cluttered point cloud. Four poses look alike: find them all."""

import torch
from torch import Tensor, nn

import liefm
from liefm import so3

HALF_SIDES = torch.tensor([2.0, 1.0, 0.3])
SYMMETRIES = so3.exp(torch.pi * torch.cat([torch.zeros(1, 3), torch.eye(3)]))  # the half turns


def point_clouds(poses: Tensor, size: int = 32) -> dict[str, Tensor]:
    """Noisy corners of each brick among as many stray points, which tend to be darker."""
    on_brick = torch.rand(len(poses), size, 1) < 0.5
    corners = so3.act(poses[:, None], HALF_SIDES * torch.randn(len(poses), size, 3).sign())
    noise = torch.randn_like(corners)
    return {
        "points": torch.where(on_brick, corners + 0.05 * noise, 2 * noise),
        "brightness": on_brick + 0.2 * torch.randn(on_brick.shape),
    }


class Encoder(nn.Module):
    """The cloud's (3, 3) second moments, with a weight for each point that it has to learn."""

    def __init__(self) -> None:
        super().__init__()
        self.score = nn.Sequential(nn.Linear(2, 16), nn.SiLU(), nn.Linear(16, 1))

    def forward(self, cloud: dict[str, Tensor]) -> Tensor:
        points = cloud["points"]
        clues = torch.cat([cloud["brightness"], points.norm(dim=-1, keepdim=True)], -1)
        return (self.score(clues).softmax(1) * points).mT @ points


class Field(nn.Module):
    """Looks at the moments from the pose that is being moved."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = liefm.MLP(9, width=64, depth=4, outputs=3)

    def forward(self, x: Tensor, t: Tensor, moments: Tensor) -> Tensor:
        pose = x.view(-1, 3, 3)
        return self.layers((pose.mT @ moments @ pose).flatten(1) / 2, t)


def main(steps: int = 8000, samples: int = 1000) -> dict[str, float]:
    torch.manual_seed(0)
    poses, unseen = so3.uniform(50_000), so3.uniform(16)
    flow = liefm.Flow(so3, model=Field(), encoder=Encoder())
    options = {"batch_size": 256, "learning_rate": 5e-3, "context_dropout": 0.1}
    liefm.fit(flow, poses, steps, context=point_clouds(poses), **options)

    clouds, answers = point_clouds(unseen), so3.compose(unseen[:, None], SYMMETRIES)
    dark, bright = flow.encoder.score(torch.tensor([[0.0, 2.25], [1.0, 2.25]]))
    results = {"weight of a bright point, beside a dark one": (bright - dark).exp().item()}
    for name, steer in (("plain", []), ("guided", liefm.Guidance(1.5))):
        guesses = flow.sample(samples, seed=0, context=clouds, steer=steer)  # (16, samples, 3, 3)
        error, mode = so3.pairwise_distance(guesses, answers).min(-1)
        shares = nn.functional.one_hot(mode, 4).float().mean(1)
        results[f"{name}: median error, degrees"] = error.median().rad2deg().item()
        results[f"{name}: share of the rarest pose"] = shares.min(1).values.median().item()
    liefm.plot.samples(so3, guesses[0], "symmetric_pose.png", "Poses that fit one point cloud")
    return results


if __name__ == "__main__":
    print(main())
