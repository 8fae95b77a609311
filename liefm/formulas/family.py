"""How a group or space declares its ops. The kernels and the methods follow from it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

Shape = tuple[int, ...]
F = TypeVar("F", bound=Callable[..., Any])


class Declaration(NamedTuple):
    signature: str
    differentiable: bool
    called: str


def op(signature: str, differentiable: bool = True, called: str = "") -> Callable[[F], F]:
    """Marks a method, and its overrides, as an op. `signature` is like "element tangent -> element".

    Its kernel becomes the method of that name which `liefm.geometry` declares and documents. If
    users reach the op through another method instead, that one is `called`.
    """

    def mark(method: F) -> F:
        method.__dict__["op"] = Declaration(signature, differentiable, called)
        return method

    return mark


@dataclass(frozen=True, eq=False)
class Formula:
    """One op: its scalar function, and the kind and shape of one element of each operand.

    One that is not `prebuilt` is compiled when it is first called. It is `known_by_name` if its
    name and liefm's own source decide all that it computes.
    """

    name: str
    call: str
    function: Callable[..., Any]
    parameters: tuple[str, ...]
    takes: tuple[str, ...]
    gives: tuple[str, ...]
    shapes: dict[str, Shape]
    differentiable: bool
    prebuilt: bool = True
    known_by_name: bool = False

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


def is_prebuilt(family: str, op: str) -> bool:
    """Whether an install compiles the kernel. Rarer ones wait for their first call, to keep it short."""
    if family in ("so3_wxyz", "se3_xyzw", "se3_wxyz", "sim3"):
        return False
    only_for = {
        "adjoint": ("so3", "so3_xyzw", "se3"),
        "accumulate": ("so3", "se3"),
        "exp_jacobian": ("so3",),
        "log_jacobian": ("so3",),
        "parallel_transport": ("sphere",),
        **dict.fromkeys(("pull", "balance", "moments", "covariance", "placement"), ()),
    }
    return op not in only_for or family in only_for[op]


class Family:
    """The formulas of one group or space. `shapes` gives each kind of operand its shape."""

    name: str
    shapes: dict[str, Shape]
    # Ops that another family's kernels compute, and that family's name.
    borrowed: ClassVar[dict[str, str]] = {}

    def declarations(self) -> dict[str, Callable[..., Any]]:
        return {
            name: member
            for cls in reversed(type(self).__mro__)
            for name, member in vars(cls).items()
            if inspect.isfunction(member) and "op" in vars(member)
        }

    def formulas(self) -> dict[str, Formula]:
        shapes = {"scalar": (), "mask": (), **self.shapes}
        found = {}
        for name, member in self.declarations().items():
            if name in self.borrowed:
                continue
            signature, differentiable, called = vars(member)["op"]
            takes, gives = (tuple(side.split()) for side in signature.split("->"))
            found[name] = Formula(
                name=f"{self.name}.{name}",
                call=f"{self.name}.{called or name}",
                function=getattr(self, name),
                parameters=member.__code__.co_varnames[1 : 1 + len(takes)],
                takes=takes,
                gives=gives,
                shapes=shapes,
                differentiable=differentiable,
                prebuilt=is_prebuilt(self.name, name),
            )
        return found
