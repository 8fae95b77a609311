"""`liefm.fuse`: records a function at its first call in each precision, and runs it as one op."""

import inspect
import itertools
import operator
import sys
import warnings
import weakref
from collections.abc import Callable, Sequence
from functools import partial, reduce, update_wrapper
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from liefm.formulas.family import Shape
from liefm.fusion.jacobians import motion_of
from liefm.fusion.plan import Plan
from liefm.fusion.recording import record
from liefm.geometry.base import Space
from liefm.kernels.indexed import gathered, tables

Element = Space | Sequence[int]

_MANY_RECORDINGS = 16


class FusedFunction:
    """What `fuse` makes. Call it as the function, with any batch dimensions before each element's."""

    def __init__(self, function: Callable[..., Any], elements: Sequence[Element]) -> None:
        update_wrapper(self, function, updated=())
        self.__wrapped__, self._elements = function, tuple(elements)
        self._label = getattr(function, "__name__", type(function).__name__)
        self._shapes = tuple(map(_shape_of, elements))
        self._signature = _signature_of(function)
        names = [f"argument {i}" for i in range(len(elements))]
        try:
            bound = self._signature.bind(*names).arguments
        except TypeError as error:
            message = f"{self._label}{self._signature} does not take {len(names)} arguments"
            raise TypeError(f"liefm.fuse: {message}: {error}") from None
        self._names = tuple(next((k for k, x in bound.items() if x == n), n) for n in names)
        self._deciding = [i for i, x in enumerate(self._shapes) if x] or range(len(names))
        self._plans: dict[tuple[object, ...], Plan] = {}
        # A string, as `torch.compile` would make a number symbolic once it had seen two.
        self._recordings, self._key = 0, str(next(_numbers))
        _functions[self._key] = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        plan, results = self._run((), args, kwargs)
        if plan.is_plain:
            return results
        return plan.outputs(results if plan.count > 1 else (results,))

    def jacobians(
        self, *args: Any, argnums: int | Sequence[int] | None = None, **kwargs: Any
    ) -> tuple[Any, Any]:
        """The outputs and their Jacobians, from one kernel.

        A Jacobian has shape `(*batch, *output, *input)`. For a group argument g, `input` is `(dim,)`
        and the derivative is that of `retract(g, v)` at v = 0. Each output has a tuple of
        Jacobians, in the order of `argnums` (by default every argument), or one if that is an int.
        """
        count, lone = len(self._shapes), argnums is not None and not isinstance(argnums, Sequence)
        listed: Any = range(count) if argnums is None else [argnums] if lone else argnums
        if not listed or not all([-count <= operator.index(i) < count for i in listed]):  # noqa: C419
            raise ValueError(
                f"{self._label}.jacobians: argnums must name some of {count} arguments, got {argnums}"
            )
        chosen = tuple([int(i) % count for i in listed])
        plan, results = self._run(chosen, args, kwargs)
        starts = range(plan.count, len(results), len(chosen))
        blocks = tuple([results[i] if lone else results[i : i + len(chosen)] for i in starts])
        return plan.outputs(results[: plan.count]), plan.shaped(blocks)

    def _run(self, argnums: tuple[int, ...], args: Any, kwargs: Any) -> tuple[Plan, Any]:
        if kwargs or len(args) != len(self._shapes):
            args = self._positional(args, kwargs)
        double = False
        masks: tuple[int, ...] = ()
        for i, x in enumerate(args):
            dtype = getattr(x, "dtype", None)
            if dtype is torch.bool:
                masks += (i,)
            elif dtype is torch.float64 and i in self._deciding:
                double = True
        if is_dynamo_compiling():
            plan = getattr(_compiled_plans, _name_of_plan(self._key, double, argnums, masks))
            live = plan.recording.closure.current(self.__wrapped__)  # it guards on what this reads
        else:
            plan, live = self._plan(double, argnums, masks)
        if masks:
            others = [args[i] for i in self._deciding if i not in masks]
            dtype = next((x.dtype for x in tables(others) if isinstance(x, Tensor)), torch.float32)
            args = [gathered(x).to(dtype) if i in masks else x for i, x in enumerate(args)]
        if live:
            devices = [x.device for x in tables(args) if isinstance(x, Tensor) and not x.is_cpu]
            device = devices[0] if devices else "cpu"
            args = (*args, *[x.to(device) for x in live])
        return plan, plan.op(*args)

    def _positional(self, args: Any, kwargs: Any) -> tuple[Any, ...]:
        bound, count = self._signature.bind(*args, **kwargs), len(self._shapes)
        if len(args) > count or any(name not in self._names for name in kwargs):
            raise TypeError(
                f"{self._label} is fused for the arguments {', '.join(self._names)} alone"
            )
        bound.apply_defaults()
        if len(bound.args) < count:
            raise TypeError(f"{self._label} takes {count} arguments, got {len(args)}")
        return bound.args[:count]

    def _plan(
        self, double: bool, argnums: tuple[int, ...], masks: tuple[int, ...] = ()
    ) -> tuple[Plan, list[Tensor]]:
        """An up-to-date plan, and the outer tensors that its op takes after the arguments."""
        plan = self._plans.get((double, argnums, masks))
        live = plan.recording.closure.current(self.__wrapped__) if plan else None
        if plan and live is not None:
            return plan, live
        self._recordings += plan is not None
        if plan and self._recordings == _MANY_RECORDINGS:
            warnings.warn(
                f"{self._label} has been recorded {_MANY_RECORDINGS} times, as a value that it reads "
                "from outside keeps changing, and each new value compiles. Pass it as an argument.",
                RuntimeWarning,
                stacklevel=4,
            )
        recording = record(
            self.__wrapped__, self._shapes, torch.float64 if double else torch.float32, masks
        )
        motions = {i: motion_of(self._elements[i]) for i in argnums}
        plan = Plan(recording, self._label, self._names, argnums, motions)
        self._plans[double, argnums, masks] = plan
        return plan, recording.closure.live(self.__wrapped__)

    def __reduce__(self) -> Any:
        """By name, as a function is, if that finds it. Otherwise its function is pickled."""
        name = getattr(self, "__qualname__", "")
        module: Any = sys.modules.get(getattr(self, "__module__", ""))
        if reduce(lambda x, part: getattr(x, part, None), name.split("."), module) is self:
            return name
        return FusedFunction, (self.__wrapped__, self._elements)

    def __repr__(self) -> str:
        return f"<fused {self._label}({', '.join(map(str, self._elements))})>"


def _signature_of(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(
            function.forward if isinstance(function, torch.nn.Module) else function
        )
    except ValueError:  # it is built into torch
        return inspect.signature(lambda *args: None)


def _shape_of(element: Element) -> Shape:
    if isinstance(element, Space):
        return tuple(element.shape)
    if not isinstance(element, Sequence) or not all(
        hasattr(n, "__index__") and n > 0 for n in element
    ):
        raise TypeError(
            "liefm.fuse takes a group, a space or a shape such as (3,) or () for each argument, "
            f"as in @liefm.fuse(so3, (3,)), got {element!r}"
        )
    return tuple(map(int, element))


class _CompiledPlans:
    """`torch.compile` reads plans from here, by a name that it takes for a constant."""


_compiled_plans, _numbers = _CompiledPlans(), itertools.count()
_functions: weakref.WeakValueDictionary[str, FusedFunction] = weakref.WeakValueDictionary()


def _name_of_plan(key: str, *variant: Any) -> str:
    plan = _functions[key]._plan(*variant)[0]
    setattr(_compiled_plans, name := f"plan{id(plan)}", plan)
    return name


# What `torch.compiler.assume_constant_result` sets, after a second spent importing the compiler.
_name_of_plan._dynamo_marked_constant = True  # type: ignore[attr-defined]


def fuse(*elements: Element) -> Callable[[Callable[..., Any]], FusedFunction]:
    """Turns a function of one element into one kernel, with fused derivatives.

    Give a group, a space or one element's shape for each argument. The result means what
    `torch.vmap` of the function means, over any batch dimensions, which broadcast.

    Example:
        >>> @liefm.fuse(so3, (3,), ())
        ... def turned(R, x, gain):
        ...     return gain * (R @ x)
        >>> turned(so3.uniform(100), torch.randn(3), 2.0).shape
        torch.Size([100, 3])
    """
    if not elements:
        raise TypeError("liefm.fuse needs a group, a space or a shape for each argument")
    for element in elements:
        _shape_of(element)
    return partial(FusedFunction, elements=elements)
