"""Small flows of every method, noise and kind of space, as format version 1 saved them.

Run with the first release installed, this file wrote fixtures/v1: each model, its samples and
densities, and the checkpoint of an unfinished run.
"""

from pathlib import Path

import numpy as np
import torch

import liefm
from liefm import MLP, Euclidean, FourierMLP, Power, Product
from liefm.geometry import half_plane, se2, se3, sl2, so2, so3, sphere

FOLDER = Path(__file__).parent / "fixtures" / "v1"


class Own(torch.nn.Module):
    def __init__(self, features, width, depth, outputs, context):
        super().__init__()
        self.a, self.b = torch.nn.Linear(features + 1, width), torch.nn.Linear(width, outputs)

    def forward(self, x, t, mask=None):
        return self.b(self.a(torch.cat([x.flatten(1), t[:, None]], 1)).tanh())


rotations = liefm.MatrixGroup("rotations", so3.hat(torch.eye(3)), volume=so3.volume)
affine = liefm.MatrixGroup("affine", torch.tensor([[[1.0, 0], [0, 0]], [[0, 1], [0, 0]]]))
orbit = liefm.Quotient("orbit", rotations, torch.eye(3)[2], sphere.lift, volume=sphere.volume)
frames = Product(so3, Euclidean(3))

# name: space, network, its features and outputs, the data's spread, and the flow's options
CASES = {
    "sphere": (sphere, FourierMLP, 3, 3, 0.8, {}),
    "sphere_tight": (sphere, FourierMLP, 3, 3, 0.02, {}),
    "sphere_normal": (sphere, MLP, 3, 3, 0.5, {"noise": "normal", "coupling": "ot"}),
    "sphere_group": (sphere, MLP, 9, 3, 0.5, {"method": "group"}),
    "sphere_ambient": (sphere, MLP, 9, 9, 0.5, {"method": "ambient"}),
    "sphere_context": (sphere, FourierMLP, 3, 3, 0.5, {"context": 2}),
    "sphere_distilled": (sphere, FourierMLP, 3, 3, 0.5, {}),
    "half_plane": (half_plane, FourierMLP, 2, 2, 1.0, {}),
    "half_plane_tight": (half_plane, Own, 2, 2, 0.1, {}),
    "half_plane_algebra": (half_plane, MLP, 4, 4, 0.5, {"method": "algebra"}),
    "so2_uniform": (so2, MLP, 4, 1, 0.05, {"noise": "uniform"}),
    "so3_tight": (so3, FourierMLP, 9, 3, 0.03, {}),
    "so3_endpoint": (so3, Own, 9, 9, 0.5, {"prediction": "endpoint"}),
    "so3_coordinates": (so3, MLP, 3, 3, 0.5, {"method": "coordinates"}),
    "so3_context": (so3, MLP, 9, 3, 0.5, {"context": 2}),
    "se2_float64": (se2, MLP, 9, 3, 0.8, {}),
    "se3": (se3, FourierMLP, 16, 6, 0.8, {}),
    "se3_tight": (se3, Own, 16, 6, 0.03, {}),
    "se3_coordinates": (se3, MLP, 6, 6, 0.5, {"method": "coordinates"}),
    "se3_unadapted": (se3, MLP, 16, 6, 0.5, {}),
    "sl2": (sl2, MLP, 4, 3, 0.6, {"noise": "uniform"}),
    "sl2_endpoint": (sl2, MLP, 4, 4, 0.2, {"prediction": "endpoint"}),
    "sl2_tight": (sl2, FourierMLP, 4, 3, 0.1, {}),
    "euclidean": (Euclidean(2), FourierMLP, 2, 2, 3.0, {"method": "group", "noise": "uniform"}),
    "euclidean_wide": (Euclidean(130), FourierMLP, 130, 130, 1.0, {}),
    "product": (Product(sphere, se2, Euclidean(2)), MLP, 14, 8, 0.5, {}),
    "torus": (Power(so2, 3), FourierMLP, 12, 3, 0.03, {}),
    "power_masked": (Power(frames, 2), Own, 24, 12, 0.5, {}),
    "own_group": (rotations, MLP, 9, 3, 0.8, {}),
    "own_open_group": (affine, MLP, 4, 2, 0.3, {}),
    "own_quotient": (orbit, MLP, 3, 3, 0.8, {}),
}


def network(name):
    _, kind, features, outputs, _, options = CASES[name]
    return kind(features, 6, 2, outputs=outputs, context=options.get("context", 0))


def conditions(name, rows):
    if "context" in name:
        return {"context": 50 + torch.arange(2.0 * rows).view(rows, 2).sin()}
    return {"mask": torch.arange(2 * rows).view(rows, 2) % 3 != 1} if "masked" in name else {}


def results(name, flow, points=None):
    """Samples, and the log-densities of `points`, which are the samples by default."""
    given = conditions(name, 2)
    samples = flow.sample(4, None if flow.distilled else 3, seed=0, **given)
    if flow.distilled or flow.path.why_no_density():
        return {"samples": samples}
    values = flow.log_prob(samples if points is None else points, steps=2, **given)
    return {"samples": samples, "log_prob": values}


def _points(space, spread, *batch):
    if isinstance(space, Power):
        return _points(space.factor, spread, *batch, space.count)
    if isinstance(space, Product):
        return space.pack(*(_points(factor, spread, *batch) for factor in space.factors))
    v = torch.linspace(0.9, 0.4, space.dim) + spread * torch.randn(*batch, space.dim)
    return v if isinstance(space, Euclidean) else space.from_coordinates(v)


def checkpointed_run(path, resume):
    """Its checkpoint is written after the first step."""
    torch.manual_seed(0)
    flow, points = liefm.Flow(se3, model=network("se3")), _points(se3, 0.8, 200)
    return liefm.fit(flow, points, 20, batch_size=32, checkpoint=path, resume=resume).losses


if __name__ == "__main__":
    expected = {"losses": checkpointed_run(FOLDER / "run.checkpoint", resume=False)}
    for name, (space, _, _, _, spread, options) in CASES.items():
        torch.manual_seed(0)
        flow = liefm.Flow(space, model=network(name), **options)
        flow = flow.double() if "float64" in name else flow
        if "unadapted" not in name:
            points, given = _points(space, spread, 200), conditions(name, 200)
            liefm.fit(flow, points, 30, batch_size=32, learning_rate=0.01, smoothing=0, **given)
        if "distilled" in name:
            flow = liefm.reflow(flow, 5, distill=2, pairs=64, batch_size=32)
        flow.save(FOLDER / f"{name}.safetensors")
        expected |= {f"{name}.{key}": x.numpy() for key, x in results(name, flow).items()}
    np.savez(FOLDER / "expected.npz", **expected)
