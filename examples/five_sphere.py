"""A space of your own, with no compiler: the 5-sphere as SO(6)/SO(5)."""

import itertools
import math

import torch

import liefm

EYE = torch.eye(6)
TURNS = [torch.outer(a, b) - torch.outer(b, a) for a, b in itertools.combinations(EYE, 2)]


def lift(x: torch.Tensor) -> torch.Tensor:
    """Any rotation that takes the last axis to x: here two reflections, stable at both poles."""
    eye = EYE.to(x)
    x = torch.nn.functional.normalize(x, dim=-1)
    sign = torch.where(x[..., -1:] < 0, -1.0, 1.0)
    u = torch.nn.functional.normalize(x + sign * eye[-1], dim=-1)
    flips = torch.cat([sign, torch.ones_like(x[..., 2:]), -sign], -1)
    return (eye - 2 * u.unsqueeze(-1) * u.unsqueeze(-2)) * flips.unsqueeze(-2)


so6 = liefm.MatrixGroup("so6", torch.stack(TURNS))
five_sphere = liefm.Quotient("five_sphere", so6, base=EYE[-1], lift=lift, volume=math.pi**3)


def main(steps: int = 400, samples: int = 256) -> dict[str, float]:
    torch.manual_seed(0)
    modes = EYE[:3]
    points = torch.nn.functional.normalize(modes.repeat(3000, 1) + 0.15 * torch.randn(9000, 6))
    flow = liefm.Flow(five_sphere, model=liefm.MLP(6, width=128, depth=4))
    liefm.fit(flow, points[samples:], steps, batch_size=128, validation=0)
    nearest = five_sphere.pairwise_distance(flow.sample(samples, seed=0), modes).amin(1)
    return {
        "share within 0.7 rad of a mode": (nearest < 0.7).float().mean().item(),
        "test NLL": -flow.log_prob(points[:samples], steps=min(steps, 8)).mean().item(),
        "NLL of the uniform law": 3 * math.log(math.pi),
    }


if __name__ == "__main__":
    print(main())
