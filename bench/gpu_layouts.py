"""Times each candidate memory layout and block size against a device copy, and prints a table."""

import itertools
import sys
from pathlib import Path

import pandas as pd
import torch
from report import markdown
from timing import median_seconds

from liefm.codegen.triton import Tuning
from liefm.kernels import gpu

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import catalog

OPS = ["so3.exp", "so3.log", "so3.compose", "se3.exp", "sl2.log"]


def main(device):
    on_gpu = device.type == "cuda"
    size, rows = 16_000_000 if on_gpu else 64, {}
    shapes = [(64, 2), (128, 4), (256, 8), (256, 4), (512, 4)][: None if on_gpu else 1]
    for op in OPS:
        f = catalog.function(op)
        inputs = [
            x.repeat_interleave(size // 64, 0)
            for x in catalog.operands(op, (64,), torch.float32, device)
        ]
        source = torch.rand(sum(x.numel() for x in (*inputs, f(*inputs))) // 2, device=device)
        copy = median_seconds(lambda a=source.clone(), b=source: a.copy_(b), device)
        for shape, loads, stores in itertools.product(shapes, (False, True), (False, True)):
            gpu.tuning = Tuning(*shape, loads, stores)
            seconds = median_seconds(lambda f=f, inputs=inputs: f(*inputs), device)
            rows.setdefault(gpu.tuning, gpu.tuning._asdict())[op] = copy / seconds
    frame = pd.DataFrame(rows.values())
    print("Share of a copy's speed, best first.\n")
    print(
        markdown(frame.assign(worst=frame[OPS].min(axis=1)).sort_values("worst", ascending=False))
    )


if __name__ == "__main__":
    main(torch.device(sys.argv[1]))
