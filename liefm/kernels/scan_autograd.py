"""Makes a group's running products a differentiable function of tensors.

Calls, their gradients and `torch.compile` get the scan's kernels. Everything else, such as
`torch.func` and exporters, gets the same products from a few calls of the elementwise step.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from liefm.formulas.family import Formula
from liefm.kernels import private, sequences
from liefm.kernels.scan import Scan
from liefm.kernels.sequences import Step, Tree

_LIBRARY = torch.library.Library("liefm", "FRAGMENT")
_scanners: dict[str, "Scanner"] = {}


def _is_plain(x: Tensor) -> bool:
    """Whether x is ordinary memory, and no transform, dispatch mode or tracer is at work."""
    _, in_dispatch_mode, _, tracing = private.questions[-4:]
    watched = private.transforming() or in_dispatch_mode() or tracing()
    return type(x) in (Tensor, torch.nn.Parameter) and not watched


class Scanner:
    def __init__(self, formula: Formula, step: Step, identity: Callable[..., Tensor]) -> None:
        self.name, self.step, self.identity = formula.name, step, identity
        self.rank = len(formula.outputs[0])
        self.scan = Scan(formula, tuple(identity(torch.float64, "cpu").flatten().tolist()))
        _scanners[self.name] = self

    def __call__(self, g: Tensor, call: str, parents: Any = None) -> Tensor:
        if g.dtype not in (torch.float32, torch.float64):
            return self(g.float(), call, parents).to(g.dtype)
        if torch.compiler.is_compiling():
            if torch.compiler.is_exporting() or private.transforming():
                return sequences.in_steps(self.step, self.identity, g, call, parents)
            if parents is not None and not isinstance(parents, Tensor):
                tree = sequences.read_tree(call, parents, g.shape[-self.rank - 1])
                parents = torch.tensor(tree.parents, dtype=torch.int64)
            return torch.ops.liefm.scan.default(self.name, g, parents)
        if not (_is_plain(g) and g.numel() and self.scan.runs_on(g)):
            return sequences.in_steps(self.step, self.identity, g, call, parents)
        tree_or_none = self.tree(call, g, parents)
        if g.requires_grad and torch.is_grad_enabled():
            return _record(self, g, tree_or_none)
        return self.scan.forward(_packed(g), tree_or_none)

    def tree(self, call: str, g: Tensor, parents: Any) -> Tree | None:
        count = g.shape[-self.rank - 1]
        return None if parents is None else sequences.read_tree(call, parents, count)

    def gradient(self, g: Tensor, results: Tensor, cotangents: Tensor, tree: Tree | None) -> Tensor:
        fresh = cotangents.clone(memory_format=torch.contiguous_format)
        return self.scan.backward(_packed(g), _packed(results), fresh, tree)

    def gradient_in_steps(self, g: Tensor, cotangents: Tensor, parents: Any) -> Tensor:
        def products(g: Tensor) -> Tensor:
            return sequences.in_steps(self.step, self.identity, g, self.name, parents)

        return torch.func.vjp(products, g)[1](cotangents)[0]


def _packed(x: Tensor) -> Tensor:
    return x.resolve_neg().contiguous()


class _Products(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scanner: Scanner, g: Tensor, tree: Tree | None) -> Tensor:
        results = scanner.scan.forward(_packed(g), tree)
        ctx.scanner, ctx.tree = scanner, tree
        ctx.save_for_backward(g, results)
        return results

    @staticmethod
    def backward(ctx: Any, cotangents: Tensor) -> Any:
        (g, results), scanner, tree = ctx.saved_tensors, ctx.scanner, ctx.tree
        # The older vmap, behind `is_grads_batched`, shows only in tensors that have no storage.
        plain = _is_plain(cotangents) and _has_storage(cotangents)
        if plain and not torch.is_grad_enabled() and scanner.scan.runs_on(g):
            return None, scanner.gradient(g, results, cotangents, tree), None
        return None, scanner.gradient_in_steps(g, cotangents, tree and tree.parents), None


def _has_storage(x: Tensor) -> bool:
    try:
        x.untyped_storage()
    except NotImplementedError:
        return False
    return True


# The Python layer of `apply` serves torch.func alone, and costs as much as a small scan.
_record = super(torch.autograd.Function, _Products).apply


def _forward(name: str, g: Tensor, parents: Tensor | None) -> Tensor:
    scanner = _scanners[name]
    if not (g.numel() and scanner.scan.runs_on(g)):
        return sequences.in_steps(scanner.step, scanner.identity, g, "chain", parents)
    return scanner.scan.forward(_packed(g), scanner.tree("chain", g, parents))


def _backward(
    name: str, g: Tensor, parents: Tensor | None, results: Tensor, cotangents: Tensor
) -> Tensor:
    scanner = _scanners[name]
    if not (g.numel() and scanner.scan.runs_on(g)):
        return scanner.gradient_in_steps(g, cotangents, parents).contiguous()
    return scanner.gradient(g, results, cotangents, scanner.tree("chain", g, parents))


def _allocate(name: str, g: Tensor, *rest: Any) -> Tensor:
    return g.new_empty(g.shape)


def _save(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.name = inputs[0]
    ctx.save_for_backward(*inputs[1:], output)


def _pull_back(ctx: Any, cotangents: Tensor) -> Any:
    return None, torch.ops.liefm.scan_backward(ctx.name, *ctx.saved_tensors, cotangents), None


_OPERANDS = "str name, Tensor g, Tensor? parents"
for _schema, _compute in (
    (f"scan({_OPERANDS}) -> Tensor", _forward),
    (f"scan_backward({_OPERANDS}, Tensor results, Tensor cotangents) -> Tensor", _backward),
):
    _name = _LIBRARY.define(_schema)
    _LIBRARY.impl(_name, _compute, "CompositeExplicitAutograd")
    torch.library.register_fake(f"liefm::{_name}", _allocate, lib=_LIBRARY)
torch.library.register_autograd("liefm::scan", _pull_back, setup_context=_save, lib=_LIBRARY)
