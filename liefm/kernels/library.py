"""The operators in `torch.ops.liefm`, for compilers, transforms and subclasses.

A built-in op has an operator of its own name. Derivatives and fused functions share `run`, which
names its pass in two strings, so that a graph from a compiler's cache finds it in any process.

`torch.library.custom_op` is not used: under it `torch.func.jvp` silently returns zeros.
"""

import json
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from liefm.codegen.program import Derivative, Pass
from liefm.formulas.catalog import FORMULAS
from liefm.formulas.family import Formula
from liefm.kernels import batching, export, launch
from liefm.kernels.launch import Results

_LIBRARY = torch.library.Library("liefm", "DEF")
_formulas: dict[str, Formula] = {}
_named: dict[str, Any] = {}
_readers: dict[Any, Callable[..., tuple[Pass, Sequence[Tensor]]]] = {}


def _spelling(step: Pass) -> str:
    return f"[{', '.join([_spelt(d) for d in step.derivatives])}]"


def _spelt(d: Derivative) -> str:
    inputs, outputs = ["".join(["1" if mark else "0" for mark in marks]) for marks in d[1:]]
    return f'["{"reverse" if d.reverse else "forward"}", "{inputs}", "{outputs}"]'


@cache
def step_named(name: str, derivatives: str) -> Pass:
    """The pass that `run`'s two strings name."""
    if name not in _formulas:
        raise LookupError(
            f"liefm knows no op {name!r}: call its fused function once in this process"
        )
    found = [
        Derivative(mode == "reverse", *(tuple(c == "1" for c in text) for text in marks))
        for mode, *marks in json.loads(derivatives)
    ]
    return Pass(_formulas[name], tuple(found))


def called(operator: Any, arguments: Sequence[Any]) -> tuple[Pass, Sequence[Tensor]] | None:
    """The pass and the operands of a call to one of these operators. None for any other."""
    return _readers[operator](*arguments) if operator in _readers else None


def dispatch(step: Pass, tensors: Sequence[Tensor]) -> Results:
    """Runs a pass through its operator."""
    name, operator = step.formula.name, torch.ops.liefm.run
    if torch.compiler.is_exporting():
        operator = torch.ops.liefm.exported
    elif export.tracing_for_onnx():
        return export.in_plain_aten(step, tensors)
    elif not step.derivatives and name in _named:
        return launch.as_results(_named[name](*tensors))
    results = iter(operator.default(name, _spelling(step), list(tensors)))
    return [next(results) if want else None for want in step.wanted]


def _exported(name: str, derivatives: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    run = export.in_plain_aten if torch.compiler.is_exporting() else dispatch
    return [x for x in run(step_named(name, derivatives), tensors) if x is not None]


_LIBRARY.define("exported(str name, str derivatives, Tensor[] operands) -> Tensor[]")
_LIBRARY.impl("exported", _exported, "CompositeImplicitAutograd")


def _define(
    schema: str,
    read: Callable[..., tuple[Pass, Sequence[Tensor]]],
    pack: Callable[[Results], Any],
    differentiate: batching.Dispatch,
) -> Any:
    """`read` finds the pass and the operands in the operator's arguments, and `pack` returns results."""
    name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    operator = getattr(torch.ops.liefm, name).default
    _readers[operator] = read

    def adapted(handler: batching.Dispatch) -> Callable[..., Any]:
        return lambda *arguments: pack(handler(*read(*arguments)))

    def vmap(info: Any, dims: Any, *arguments: Any) -> Any:
        step, tensors = read(*arguments)
        dims = dims[-1] if name == "run" else dims
        return pack(batching.mapped(dispatch, step, info.batch_size, dims, tensors)), 0

    _LIBRARY.impl(name, adapted(launch.compute), "CompositeExplicitAutograd")
    _LIBRARY.impl(name, adapted(launch.allocate), "Meta")
    _LIBRARY.impl(name, adapted(differentiate), "Autograd")
    _LIBRARY.impl(name, adapted(partial(batching.mapped_by_autograd, dispatch)), "Batched")
    torch.library.register_vmap(operator, vmap, lib=_LIBRARY)
    return operator


def define_run(differentiate: batching.Dispatch) -> None:
    _define(
        "run(str name, str derivatives, Tensor[] operands) -> Tensor[]",
        lambda name, derivatives, tensors: (step_named(name, derivatives), tensors),
        lambda results: [x for x in results if x is not None],
        differentiate,
    )


def register(formula: Formula, differentiate: batching.Dispatch) -> None:
    """Makes a formula known to the operators. `differentiate` is its rule for autograd."""
    if _formulas.setdefault(formula.name, formula) is not formula:
        raise ValueError(f"there is already an op named {formula.name}")
    if FORMULAS.get(formula.name) is formula:
        step = Pass(formula)
        takes = ", ".join(f"Tensor {name}" for name in formula.parameters)
        _named[formula.name] = _define(
            f"{formula.symbol}({takes}) -> ({', '.join(['Tensor'] * len(formula.outputs))})",
            lambda *tensors: (step, tensors),
            lambda results: results[0] if len(results) == 1 else tuple(results),
            differentiate,
        )
