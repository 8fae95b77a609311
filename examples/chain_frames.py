"""Frames along chains of different lengths: (SO(3) x R^3)^N with a mask and a network of your own."""

import torch
from torch import Tensor, nn

import liefm
from liefm import se3, so3

LENGTH = 8
frame = liefm.Product(so3, liefm.Euclidean(3))  # 9 entries of a rotation, then 3 of a position
chain = liefm.Power(frame, LENGTH)


def helices(count: int) -> tuple[Tensor, Tensor]:
    """Each link is a noisy screw motion of length about 1."""
    screw = torch.tensor([1.0, 0, 0.3, 0, 0, 0.9])
    poses = [se3.exp(0.3 * torch.randn(count, 6))]
    for _ in range(LENGTH - 1):
        poses.append(se3.retract(poses[-1], screw + 0.05 * torch.randn(count, 6)))
    g = torch.stack(poses, 1)
    mask = torch.arange(LENGTH) < torch.randint(4, LENGTH + 1, (count, 1))
    return frame.pack(g[..., :3, :3], g[..., :3, 3]), mask


class Denoiser(nn.Module):
    """Predicts each frame's endpoint, in the form of its input."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.read, self.write = nn.Linear(13, width), nn.Linear(width, 12)
        self.place = nn.Parameter(torch.randn(LENGTH, width))
        layer = nn.TransformerEncoderLayer(
            width, 4, 2 * width, 0.0, batch_first=True, norm_first=True
        )
        self.mix = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, x: Tensor, t: Tensor, mask: Tensor) -> Tensor:
        t = t[:, None, None].expand(-1, LENGTH, 1)
        h = self.mix(self.read(torch.cat([x, t], -1)) + self.place, src_key_padding_mask=~mask)
        return x + (1 - t) * self.write(h)


def links(points: Tensor, mask: Tensor) -> tuple[float, float]:
    rotations, positions = frame.unpack(points)
    real = mask[:, 1:]
    turn = so3.distance(rotations[:, :-1], rotations[:, 1:])[real]
    return positions.diff(dim=1).norm(dim=-1)[real].median().item(), turn.median().item()


def main(steps: int = 2000, samples: int = 256) -> dict[str, float]:
    torch.manual_seed(0)
    points, mask = helices(80 * samples)
    flow = liefm.Flow(chain, model=Denoiser(), prediction="endpoint")
    liefm.fit(flow, points, steps, mask=mask, batch_size=128)
    made = flow.sample(1, seed=0, mask=mask[:samples])[:, 0]
    names = ("data link length", "data link turn", "sample link length", "sample link turn")
    return dict(zip(names, (*links(points, mask), *links(made, mask[:samples])), strict=True))


if __name__ == "__main__":
    print(main())
