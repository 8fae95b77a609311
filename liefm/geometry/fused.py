"""Groups and spaces whose methods are the fused kernels of a family of formulas."""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

from torch import Tensor

from liefm.checks import describe
from liefm.formulas.catalog import EVERY_FAMILY, FORMULAS
from liefm.formulas.family import Formula
from liefm.geometry.base import CosetSpace, Group, HomogeneousSpace, default_tolerance
from liefm.kernels.autograd import wrap
from liefm.kernels.scan_autograd import Scanner
from liefm.kernels.sums import summed

_FAMILIES = {family.name: family for family in EVERY_FAMILY}
kernel = cache(wrap)  # a formula is registered once, however many groups share it


class Kernels:
    """One family's ops, as attributes."""

    def __init__(self, formulas: Mapping[str, Formula]) -> None:
        for name, formula in formulas.items():
            setattr(self, name, kernel(formula))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...


def _help(owner: type, declared: Callable[..., Any], formula: Formula) -> str:
    """The declaration's docstring, with this group's own shapes after its first paragraph."""
    takes = zip(formula.parameters, formula.inputs, strict=True)
    shapes = ", ".join(f"{name} {describe(shape)}" for name, shape in takes)
    shapes += " -> " + ", ".join(map(describe, formula.outputs))
    summary, *rest = (inspect.getdoc(declared) or "").split("\n\n")
    about_owner = (inspect.getdoc(owner) or "").split("\n\n")[0]
    own = textwrap.fill(f"Here: `{shapes}`. {about_owner}", 92)
    return "\n\n".join([summary, own, *rest])


def _method(owner: type, name: str, formula: Formula) -> Callable[..., Any]:
    """The method that `owner` declares under this name, made to call the formula's kernel.

    It is made from text, as a dataclass's are. A closure over `*args` would be slower, and
    `torch.compile` would count the calls of every op as recompilations of one function.
    """
    declared, parameters = inspect.unwrap(getattr(owner, name)), ", ".join(formula.parameters)
    if list(inspect.signature(declared).parameters)[1:] != list(formula.parameters):
        raise TypeError(
            f"{owner.__name__} must declare {name}({parameters}), as its formula has it"
        )
    scope = {"kernel": kernel(formula)}
    exec(f"def {name}(self, {parameters}): return kernel({parameters})", scope)
    method = scope[name]
    method.__defaults__, method.__annotations__ = declared.__defaults__, declared.__annotations__
    method.__module__, method.__qualname__ = owner.__module__, f"{owner.__name__}.{name}"
    method.__doc__ = _help(owner, declared, formula)
    return method


class Fused(HomogeneousSpace):
    """A subclass that gives itself a `name` gets that family's kernels for its `declared` methods.

    It has one instance, which bears the same name in the subclass's module.
    """

    _ops: ClassVar[Kernels]

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            return
        family = _FAMILIES[cls.name]
        declared = family.declarations()
        formulas = {op: FORMULAS[f"{family.borrowed.get(op, cls.name)}.{op}"] for op in declared}
        cls._ops = Kernels(formulas)
        for op, declaration in declared.items():
            if not vars(declaration)["op"].called:
                setattr(cls, op, _method(cls, op, formulas[op]))

    def __init__(self) -> None:
        self._total_pull = self._summed("pull")

    def _summed(self, op: str) -> Callable[..., Tensor]:
        return summed(FORMULAS[f"{self.name}.{op}"], getattr(self._ops, op))

    def _improved(self, mean: Tensor, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        pulls = self._total_pull(mean.unsqueeze(-len(self.shape) - 1), x, weights)
        return self._ops.balance(mean, pulls)

    def __reduce__(self) -> str:
        return self.name

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        """Which of x (..., *shape) are within `atol` of the space, as a boolean mask (...).

        By default `atol` is the square root of the dtype's epsilon, and at least 1e-5.

        Example:
            >>> so3.contains(torch.stack([torch.eye(3), -torch.eye(3)]))
            tensor([ True, False])
        """
        return self._ops.contains(x, default_tolerance(x) if atol is None else atol)


class FusedGroup(Fused, Group):
    def __init__(self) -> None:
        super().__init__()
        shapes = _FAMILIES[self.name].shapes
        self.shape, (self.dim,) = shapes["element"], shapes["tangent"]
        self.compact = all(self.angular)
        step = FORMULAS[f"{self.name}.accumulate"]
        self._scanner = Scanner(step, self._ops.accumulate, self._identity)

    def _jacobian(self, v: Tensor, side: float, inverse: bool) -> Tensor:
        return self._ops.log_jacobian(v, side) if inverse else self._ops.exp_jacobian(v, side)

    def _improved(self, mean: Tensor, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        mean, step = super()._improved(mean, x, weights)
        # Given the rest, a translation is solved for exactly, and it has no natural unit.
        return mean, step[..., self._translations :]

    def _scan(self, g: Tensor, call: str, parents: Any) -> Tensor:
        return self._scanner(g, call, parents)


class FusedSpace(Fused, CosetSpace):
    def __init__(self) -> None:
        super().__init__()
        self.shape = (len(self.base),)
