"""What the tests of flows share."""

import math
from itertools import pairwise

import torch

import liefm
from liefm.flows.paths.choice import path_for
from liefm.flows.sample.normals import normal_rows


def small(space, method=None, network=liefm.MLP, context=0, width=48, **options):
    path = path_for(space, method, options.get("noise"), warp=options.get("warp"))
    outputs = path.features if options.get("prediction") == "endpoint" else path.outputs
    model = network(path.features, width, 3, outputs=outputs, context=context)
    return liefm.Flow(space, method, model, **options)


def randomised(flow, gain=2.0):
    """Large enough weights for the field to matter."""
    with torch.no_grad():
        for weight in flow.parameters():
            weight.normal_(0, gain / 2 / math.sqrt(weight.shape[-1]))
    return flow


@torch.no_grad()
def plain_samples(flow, n, steps, seed, solver="midpoint"):
    """An ordinary loop over the module itself."""
    path = flow.path
    x = path.noise(normal_rows(seed, 0, n, path.normals))

    def field(x, t):
        return path.generator(x, flow.model(path.observe(x), torch.full((n,), t)))

    for start, end in pairwise(flow.grid(steps)):
        h, middle, k = end - start, (start + end) / 2, field(x, start)
        if solver != "euler":
            k1, k = k, field(path.move(x, k, h / 2), middle)
        if solver == "rk4":
            k3 = field(x + h / 2 * k, middle)
            k = (k1 + 2 * k + 2 * k3 + field(x + h * k3, end)) / 6
        x = path.move(x, k, h)
    return path.decode(x).float()


def blobs(space, n, width=0.25, reach=0.7):
    """Two clusters."""
    centres = torch.linspace(-reach, reach, 2 * space.dim).view(2, space.dim)
    return space.from_coordinates(centres[torch.arange(n) % 2] + width * torch.randn(n, space.dim))


def still(flow):
    """With a field of 0, so that the flow's law is its noise."""
    for weight in flow.parameters():
        torch.nn.init.zeros_(weight)
    return flow


class ToNormal(torch.nn.Module):
    """The exact field from N(0, I) to N(mean + context, covariance), where the null context, 0,
    has the wider law N(mean, covariance + I)."""

    def __init__(self, mean, covariance):
        super().__init__()
        self.mean, self.covariance = mean, covariance

    def forward(self, x, t, context=None):
        eye, t = torch.eye(len(self.mean)), t[:, None, None]
        mean, covariance = self.mean, self.covariance
        if context is not None:
            mean, covariance = (
                mean + context,
                covariance + eye * (context == 0).all(1)[:, None, None],
            )
        spread = t**2 * covariance + (1 - t) ** 2 * eye
        offset = torch.linalg.solve(spread, (x.flatten(1) - t[:, 0] * mean).unsqueeze(-1))
        return mean + ((t * covariance - (1 - t) * eye) @ offset)[..., 0]


def grid_flow(space, method=None, width=20, **options):
    """Its frame is not the identity, and its table matters."""
    path = path_for(space, method, None)
    model = liefm.GridMLP(path.features, width, 3, outputs=path.outputs, cells=512)
    flow = randomised(liefm.Flow(space, method, model, **options))
    points = flow.path.decode(flow.path.noise(torch.randn(200, path.normals)))
    flow.adapt(
        blobs(space, 200)
        if space in (liefm.sphere, liefm.so3, liefm.se2, liefm.half_plane)
        else points
    )
    with torch.no_grad():
        model.table.mul_(0.02)
    return flow
