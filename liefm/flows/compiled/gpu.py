"""Samples a grid network's flow in one Triton kernel, from the seed to the points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from liefm.codegen import triton as printer
from liefm.codegen.printing import Speller
from liefm.flows.compiled.tracing import (
    CARRIED,
    CONSTANTS,
    LENGTH,
    OUTPUTS,
    Program,
    Tracer,
    once_for_each_path,
    step_program,
    suits,
)
from liefm.flows.field import VectorField
from liefm.flows.paths.base import Path
from liefm.formulas.scalar import DOUBLE, SINGLE, Precision
from liefm.kernels import gpu
from liefm.nn.grid.lookup import CHANNELS, SLOTS
from liefm.nn.inference import FusedNetwork
from liefm.solvers import Scheme

_OUTPUTS = 16  # the columns of the network's last product
_MOST_ROWS = 2**30  # in one launch
_TABLES = "axes table offset slope windows of_features of_grid stage_biases hidden biases last"
_SIZES = "LEVELS FEATURES WIDTH LAYERS PRECISION"


def _lines(program: Program, name: str, precision: Precision) -> list[str]:
    """Code that replaces x0, x1, ... by the program's results. Its constants are at `name`."""
    spellings = printer.spellings(precision) | {"input": name + "{}_{}"}
    speller = Speller(spellings, partial(printer.constant, precision), f"{name}_")
    lines, dtype = [], f"tl.float{precision.bits}"
    for j, (piece, results) in enumerate(zip(program.pieces, program.results, strict=True)):
        for operand, k in (node.args for node in piece if node.op == "input"):
            sources = {CARRIED: f"x{k}", LENGTH: "lengths + step", CONSTANTS: f"{name} + {k}"}
            if operand == CARRIED:
                lines.append(f"{name}{operand}_{k} = {sources[operand]}.to({dtype})")
            elif operand in sources:
                value = f"tl.broadcast_to(tl.load({sources[operand]}), [BLOCK])"
                lines.append(f"{name}{operand}_{k} = {value}")
        lines += [f"{x} = {value}" for x, value in speller(piece)]
        values = [speller.names[x] for x in results]
        if j == len(program.calls):
            return lines + [f"x{k} = {value}" for k, value in enumerate(values)]
        call = [f"({', '.join(values)},)", f"step * {len(program.calls)} + {j}", "tables", "mask"]
        outputs = f"network({', '.join([*call, *_SIZES.split()])})"
        lines.append(f"y{j} = tl.reshape({outputs}, [BLOCK, 2, 2, 2, 2])")
        lines += printer.split(f"y{j}", [f"{name}{OUTPUTS + j}_{k}" for k in range(_OUTPUTS)])
    raise AssertionError("a program's last piece follows its last call")


@dataclass(frozen=True)
class Source:
    """A kernel's text, and its programs: for the noise, for a step, and for the points."""

    text: str
    programs: tuple[Program, Program, Program]


@once_for_each_path
def sampler_source(path: Path, scheme: Scheme, tidy: bool) -> Source:
    """With `tidy`, points that stay in float64 are rid of the states' rounding."""

    def points_of(x: Tensor) -> Tensor:
        points = path.decode(x, confined=True)
        return path.tidy(points) if tidy else points

    first, last = Tracer(path), Tracer(path, torch.float64)
    noise = first.program(list(first.apply(path.start, first.inputs(CARRIED, path.normals))))
    step = step_program(path, scheme, with_divergence=False)
    points = last.program(list(last.apply(points_of, last.inputs(CARRIED, path.size))))

    tables, blocks, entries = _TABLES.split(), -(-path.normals // 8), len(points.results[0])
    parameters = ["points", "key", "of_noise", "of_step", "of_points", "lengths", *tables]
    parameters += ["start: tl.int64"]
    parameters += [f"{name}: tl.int32" for name in ("count", "steps", "mask")]
    parameters += [f"{name}: tl.constexpr" for name in (*_SIZES.split(), "BLOCK")]
    lines = [
        f"tables = ({', '.join(tables)})",
        "row = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)",
        *(
            f"{', '.join(f'x{8 * b + k}' for k in range(8))} = "
            f"eight_normals((row + start) * {blocks} + {b}, key)"
            for b in range(blocks)
        ),
        *_lines(noise, "of_noise", SINGLE),
        "step = 0",
        "while step < steps:",  # Triton 3.6's interpreter cannot take a variable range
        *(f"    {line}" for line in [*_lines(step, "of_step", SINGLE), "step += 1"]),
        *_lines(points, "of_points", DOUBLE),
        *(f"tl.store(points + row * {entries} + {k}, x{k}, row < count)" for k in range(entries)),
    ]
    text = "\n    ".join([f"def sample_kernel({', '.join(parameters)}):", *lines]) + "\n"
    return Source(text, (noise, step, points))


@cache
def kernel_of(text: str) -> Any:
    from liefm.flows.sample.triton_normals import eight_normals
    from liefm.nn.grid.triton_network import network

    kernel = gpu.jit("sample_kernel", text)
    kernel.fn.__globals__.update(eight_normals=eight_normals, network=network)
    return kernel


def settings_for(features: int, width: int, layers: int, dtype: torch.dtype) -> dict[str, Any]:
    """Left to itself, ptxas would spill to reach a round number of registers."""
    from liefm.nn.triton_layers import trajectory_settings

    settings = trajectory_settings(features, width, layers, dtype)
    rows = settings.pop("ROWS")
    return settings | {
        "BLOCK": rows,
        "num_warps": 4 if dtype == torch.float16 else 8,
        "maxnreg": 255,
    }


class WholeSampler:
    """One call's tables, and the launches that fill points from them."""

    def __init__(
        self,
        field: VectorField,
        source: Source,
        fused: FusedNetwork,
        scheme: Scheme,
        times: Sequence[float],
    ) -> None:
        from liefm.nn import triton_layers as layers

        model: Any = fused.model
        self.kernel, width = kernel_of(source.text), layers.trajectory_width(model.config["width"])
        like, step = fused.biases, source.programs[1]
        # One more number gives a program that has no constants a table too.
        constants = [torch.cat([*p.constants(field.path), like[0, :1]]) for p in source.programs]
        ends = list(pairwise(times))
        stages = [fused.stages[scheme.stage_times(*e)[c.stage]] for e in ends for c in step.calls]
        rows = torch.tensor(stages, device="cpu").to(like.device, non_blocking=True)
        assert fused.gains is not None
        sizes = [model.features, SLOTS * CHANNELS]
        self.tables = [
            *(x.float() for x in constants[:2]),
            constants[2].double(),
            like.new_tensor([end - start for start, end in ends]),
            *(
                x.detach().contiguous()
                for x in (model.axes, model.table, model.offset, model.slope)
            ),
            fused.gains[rows],
            *(layers.padded(w, width, w.shape[1]) for w in fused.weights[0].split(sizes, 1)),
            layers.padded(fused.biases[rows], width),
            *layers.later_tables(fused.layers[1:], width),
        ]
        self.sizes = (len(ends), len(model.table) - 2)
        self.settings = settings_for(model.features, width, len(fused.layers) - 2, fused.plan.dtype)
        self.settings["LEVELS"] = len(model.axes)

    def fill(self, points: Tensor, seed: int, start: int) -> None:
        """Writes the samples from index `start` on."""
        from liefm.flows.sample.triton_normals import key_of

        key = key_of(seed, points.device)
        with gpu.on_device_of(points):
            for first in range(0, len(points), _MOST_ROWS):
                some = points[first : first + _MOST_ROWS]
                launch = self.kernel[(math.ceil(len(some) / self.settings["BLOCK"]),)]
                numbers = (start + first, len(some), *self.sizes)
                launch(some, key, *self.tables, *numbers, **gpu.supported(self.settings))


def whole_sampler(
    field: VectorField, fused: FusedNetwork, scheme: Scheme, times: Sequence[float]
) -> WholeSampler | None:
    """None if the flow has no such kernel."""
    from liefm.nn import triton_layers as layers

    width = layers.trajectory_width(fused.model.config["width"])
    fits = width <= layers.TRAJECTORY_WIDTHS[fused.plan.dtype] and field.path.outputs <= _OUTPUTS
    if not (fits and suits(field)) or field.has_given_noise:
        return None
    source = sampler_source(field.path, scheme, field.point_dtype == torch.float64)
    return None if source is None else WholeSampler(field, source, fused, scheme, times)
