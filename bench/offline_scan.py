"""Compiles the Triton kernels for running products with no GPU, and prints their resources as JSON."""

import json

import torch
from offline import build

from liefm import se3, so3
from liefm.codegen.triton_scan import ScanVariant, source
from liefm.formulas.scalar import DOUBLE, SINGLE
from liefm.kernels import gpu

# Whether it goes backward, which operands it is given, and whether it follows a tree.
SWEEPS = [
    (False, (True, False, True, False), True),
    (False, (True, True, True, False), False),
    (True, (True, True, True, False, False), True),
    (True, (True, True, True, False, True), False),
]


def rows():
    for group, precision, arch in ((so3, SINGLE, 80), (se3, DOUBLE, 90)):
        identity = tuple(group.identity(dtype=torch.float64).flatten().tolist())
        for backward, given, tree in SWEEPS:
            step = group._scanner.scan.passes[backward]
            variant = ScanVariant(step, precision, identity, given, tree, False)
            types = [f"*fp{precision.bits}"] * sum(given) + ["*i64"] * (2 * tree) + ["i64"] * 4
            settings = {"BLOCK": gpu.tuning.block} | gpu.tuning.options()
            yield build(gpu.jit(variant.symbol, source(variant)), types, settings, arch)[1]


if __name__ == "__main__":
    print(json.dumps(list(rows())))
