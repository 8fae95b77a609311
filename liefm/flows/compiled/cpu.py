"""Solves a grid network's flow in one C++ call, with or without its divergence."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from liefm.codegen import cpp
from liefm.codegen.printing import Speller
from liefm.codegen.trace import LEAVES
from liefm.flows.compiled.tracing import Program, once_for_each_path, step_program, suits
from liefm.flows.field import VectorField
from liefm.flows.paths.base import Path
from liefm.kernels import backend, extension
from liefm.nn.grid import native
from liefm.nn.grid.network import GridMLP
from liefm.nn.inference import stage_tables
from liefm.solvers import Scheme


@dataclass(frozen=True)
class _Step:
    """A step's source, and the sizes that say where its numbers lie in a vector's memory."""

    program: Program
    source: str
    calls: Any  # for each, its tangents and where its outputs go
    sizes: tuple[int, ...]  # the last fields of solve.h's `Solver`


@once_for_each_path
def _step(path: Path, scheme: Scheme, with_divergence: bool) -> _Step:
    program = step_program(path, scheme, with_divergence)
    carried, constants = len(program.results[-1]), sum(map(len, program.constants(path)))
    outputs = [(1 + call.tangents) * path.outputs for call in program.calls]
    *starts, features = accumulate([carried, 1, constants, *outputs], initial=0)
    size = features + max(map(len, program.results[:-1]))

    speller = Speller(cpp.SPELLINGS | {"input": "m[at[{}] + {}]"}, cpp.constant)
    lines = ["using T = float;", f"constexpr int at[] = {{{', '.join(map(str, starts))}}};"]
    lines += ['extern "C" void liefm_piece(int64_t index, Floats* m) {', "switch (index) {"]
    for j, (piece, results) in enumerate(zip(program.pieces, program.results, strict=True)):
        lines += [f"case {j}: {{", *(f"const auto {x} = {value};" for x, value in speller(piece))]
        # All are read before any is written, as the last piece's results replace its inputs.
        values = ", ".join(speller.names[x] for x in results)
        start = features if j < len(program.calls) else 0
        lines.append(f"const Floats results[] = {{{values}}};")
        lines.append(f"for (int k = 0; k < {len(results)}; ++k) m[{start} + k] = results[k];")
        later = {x for rest in program.pieces[j + 1 :] for node in rest for x in node.args}
        later.update(*program.results[j + 1 :])
        for node in (x for x in piece if x in later and x.op not in LEAVES):
            lines.append(f"m[{size}] = Floats({speller.names[node]});")
            speller.names[node] = f"Truth<T>(m[{size}])" if cpp.is_truth(node) else f"m[{size}]"
            size += 1
        lines.append("break; }")
    calls = [n for call, at in zip(program.calls, starts[3:], strict=True) for n in (call[1], at)]
    return _Step(
        program,
        cpp.translation_unit("simd.h", [*lines, "}}"]),
        (ctypes.c_int64 * len(calls))(*calls),
        (len(program.calls), carried, constants, features, size),
    )


class NativeSolver:
    """One solve along `times`, for any number of batches."""

    def __init__(
        self, field: VectorField, step: _Step, piece: Any, scheme: Scheme, times: Sequence[float]
    ) -> None:
        model, program = field.model, step.program
        assert isinstance(model, GridMLP)
        self.steps = len(times) - 1
        stages = [scheme.stage_times(*ends) for ends in pairwise(times)]
        biases, windows = stage_tables(model, [t[c.stage] for t in stages for c in program.calls])
        lengths = biases.new_tensor([end - start for start, end in pairwise(times)])
        constants = torch.cat([lengths[:0], *program.constants(field.path)]).float()
        self._held: list[Tensor] = []
        self._hold(*model._layer_weights())
        self._layers = native.layers_of(self._held)
        self._layers[0].inputs = model.inputs[0]  # the rest are of time, which is in the biases
        self._hold(model.axes, model.table)
        self.network = native.Network(
            native.grid_of(*self._held[-2:]),
            *self._hold(model.offset, model.slope),
            self._layers,
            *self._hold(biases, windows),
            len(self._layers),
            biases.shape[1],
        )
        self.solver = native.Solver(
            *(ctypes.cast(x, ctypes.c_void_p) for x in (piece, step.calls)),
            *self._hold(lengths, constants),
            self.steps,
            *step.sizes,
        )
        self._step = step  # it holds the table of calls

    def _hold(self, *tensors: Any) -> list[ctypes.c_void_p]:
        """Addresses that last, even if the module is moved to another device meanwhile."""
        self._held += [x.detach().contiguous() for x in tensors]
        return native.addresses(self._held[-len(tensors) :])

    def __call__(self, x: Tensor, integrals: Tensor | None = None) -> Tensor:
        """The states at the last time. `integrals` (steps, rows) is filled with the divergence's."""
        states = x.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        job = native.Job(
            self.network, self.solver, *native.addresses([states, integrals]), *states.shape, 0
        )
        native.run("liefm_solve", job)
        return states


def native_solver(
    field: VectorField, scheme: Scheme, times: Sequence[float], with_divergence: bool = False
) -> NativeSolver | None:
    """None if the flow or the back end has no such kernel."""
    if not (field.placement.is_cpu and backend.current() not in ("torch", "triton")):
        return None
    if not (suits(field) and native.library()):
        return None
    step = _step(field.path, scheme, with_divergence)
    if not (step and (library := extension.library(step.source))):
        return None
    if with_divergence and scheme.halfway:  # a step of length 0 finds the first divergence
        times = [times[0], *times]
    return NativeSolver(field, step, library.liefm_piece, scheme, times)
