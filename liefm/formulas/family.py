"""How a group or space declares which of its formulas become ops."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

Shape = tuple[int, ...]
F = TypeVar("F", bound=Callable[..., Any])


def op(signature: str, differentiable: bool = True, called: str = "") -> Callable[[F], F]:
    """Marks a method, and its overrides, as an op. `signature` is like "element tangent -> element".

    `called` is the name that errors use, if users reach the op by another.
    """

    def mark(method: F) -> F:
        method.__dict__["op"] = (signature, differentiable, called)
        return method

    return mark


@dataclass(frozen=True, eq=False)
class Formula:
    """One op: its scalar function, and the kind and shape of one element of each operand."""

    name: str
    call: str
    function: Callable[..., Any]
    parameters: tuple[str, ...]
    takes: tuple[str, ...]
    gives: tuple[str, ...]
    shapes: dict[str, Shape]
    differentiable: bool

    @property
    def symbol(self) -> str:
        return self.name.replace(".", "_")

    @property
    def inputs(self) -> tuple[Shape, ...]:
        return tuple(self.shapes[kind] for kind in self.takes)

    @property
    def outputs(self) -> tuple[Shape, ...]:
        return tuple(self.shapes[kind] for kind in self.gives)

    @property
    def is_mask(self) -> bool:
        return self.gives == ("mask",)


class Family:
    """The formulas of one group or space. `shapes` gives each kind of operand its shape."""

    name: ClassVar[str]
    shapes: ClassVar[dict[str, Shape]]

    def formulas(self) -> dict[str, Formula]:
        shapes = {"scalar": (), "mask": (), **self.shapes}
        found = {}
        for cls in reversed(type(self).__mro__):
            for name, member in vars(cls).items():
                if inspect.isfunction(member) and "op" in vars(member):
                    signature, differentiable, called = vars(member)["op"]
                    takes, gives = (tuple(side.split()) for side in signature.split("->"))
                    label, call = f"{self.name}.{name}", f"{self.name}.{called or name}"
                    method = getattr(self, name)
                    names = member.__code__.co_varnames[1 : 1 + len(takes)]
                    found[name] = Formula(
                        label, call, method, names, takes, gives, shapes, differentiable
                    )
        return found
