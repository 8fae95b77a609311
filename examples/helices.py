"""FrameFlow's recipe on helices of varying length, and then a helix grown around a fixed motif."""

import torch
from torch import Tensor, nn

import liefm
from liefm import se3, so3

LINK = torch.tensor([3.0, 0.0, 1.5, 0.0, 0.0, 1.2])  # the screw motion from a frame to the next
OFFSETS = torch.tensor([-4, -2, -1, 1, 2, 4])  # the neighbours that a frame looks at


def helices(count: int, length: int) -> Tensor:
    """(count, length, 4, 4) frames. Each link is a noisy screw motion."""
    links = se3.exp(LINK + 0.03 * torch.randn(count, length, 6))
    links[:, 0] = se3.from_parts(so3.uniform(count), torch.zeros(3))
    return se3.cumulative(links)


class Denoiser(nn.Module):
    """Predicts the clean frames. Each sees its neighbours from its own pose and moves in its own
    axes, so turning or shifting the chain does the same to the prediction."""

    def __init__(self, width: int = 64, depth: int = 3) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Linear(13 * len(OFFSETS) + 1, width),
                nn.SiLU(),
                nn.Linear(width, width),
                nn.SiLU(),
                nn.Linear(width, 6),
            )
            for _ in range(depth)
        )

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        """x is (B, length, 12): the 9 entries of each rotation, and then its position."""
        frames, length = se3.from_parts(x[..., :9].unflatten(-1, (3, 3)), x[..., 9:]), x.shape[1]
        others, t = torch.arange(length)[:, None] + OFFSETS, t[:, None, None].expand(-1, length, 1)
        exists = (others >= 0) & (others < length)
        for block in self.blocks:
            seen = se3.compose(se3.inverse(frames)[:, :, None], frames[:, others % length])
            seen = seen.flatten(-2)[..., [*range(12), 15]] * exists[..., None]
            frames = se3.retract(frames, (1 - t) * block(torch.cat([seen.flatten(2), t], -1)))
        rotations, positions = se3.to_parts(frames)
        return torch.cat([rotations.flatten(-2), positions], -1)


def neighbour_distances(frames: Tensor) -> Tensor:
    positions = se3.to_parts(frames)[1]
    return torch.cat([(positions[:, k:] - positions[:, :-k]).norm(dim=-1) for k in (1, 2, 3)], 1)


def train(steps: int) -> liefm.Flow:
    flow = liefm.Flow(
        liefm.Power(se3, 10),
        model=Denoiser(),
        noise=(liefm.IGSO3(1.5), "centred"),
        warp=(2, None),  # rotations settle before positions
        prediction="endpoint",
    ).adapt(helices(1000, 10))
    optimiser = torch.optim.Adam(flow.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps)
    for step in range(steps):
        frames = helices(24, length=6 + step % 7)
        noisy = flow.corrupt(frames)
        matching = flow.loss(frames, t=noisy.t, x0=noisy.x0)
        # The auxiliary loss asks for the right distances, once most of the noise is gone.
        miss = neighbour_distances(flow.endpoint(noisy.xt, noisy.t)) - neighbour_distances(frames)
        auxiliary = (miss.square().mean(1) * (noisy.t > 0.5)).mean()
        optimiser.zero_grad()
        (matching + 0.25 * auxiliary).backward()
        nn.utils.clip_grad_norm_(flow.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    return flow


def link_error(frames: Tensor) -> float:
    """The median length of the motion that each link lacks to be the true one."""
    links = se3.compose(se3.inverse(frames[:, :-1]), frames[:, 1:])
    return se3.distance(links, se3.exp(LINK)).median().item()


def main(steps: int = 4000, samples: int = 256) -> dict[str, float]:
    torch.manual_seed(0)
    flow = train(steps)
    motif, held = helices(1, 10)[0], (torch.arange(10) >= 3) & (torch.arange(10) < 6)
    grown = flow.sample(samples, seed=0, steer=liefm.Hold(motif, held, rounds=4))
    return {
        "link error of the noise": link_error(flow.noise(samples, seed=0)),
        "of the data": link_error(helices(samples, 10)),
        "of samples": link_error(flow.sample(samples, seed=0)),
        "of samples longer than any in training": link_error(
            flow.resized(16).sample(samples, seed=0)
        ),
        "where the motif is joined": link_error(torch.cat([grown[:, 2:4], grown[:, 5:7]])),
        "how far the motif moved": se3.distance(grown[:, held], motif[held]).max().item(),
    }


if __name__ == "__main__":
    print(main())
