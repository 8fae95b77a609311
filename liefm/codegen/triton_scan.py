"""Prints the Triton kernels for running products. They do what csrc/scan.cpp does, a run to a lane."""

from typing import NamedTuple

from liefm.codegen.printing import spell
from liefm.codegen.program import Pass, build
from liefm.codegen.triton import spellings
from liefm.formulas.scalar import Precision


class ScanVariant(NamedTuple):
    """`step` is the pass for one node, and `given` marks the operands that are not None."""

    step: Pass
    precision: Precision
    identity: tuple[float, ...]
    given: tuple[bool, ...]
    tree: bool
    keep_sums: bool

    @property
    def symbol(self) -> str:
        return f"{self.step.symbol}_scan"

    def constant(self, value: float) -> str:
        return f'tl.full([BLOCK], float("{value!r}"), tl.float{self.precision.bits})'

    def load(self, name: str, operand: int, at: str, mask: str, fill: bool = False) -> list[str]:
        """One element for each lane. Where `mask` is false it is 0, or with `fill` the identity."""
        return [
            f"{name}{k} = tl.load(p{operand} + ({at}) * {len(self.identity)} + {k}, mask={mask}, "
            f"other={one * fill})"
            if self.given[operand]
            else f"{name}{k} = {self.constant(one * fill)}"
            for k, one in enumerate(self.identity)
        ]

    def store(self, operand: int, at: str, mask: str, values: list[str]) -> list[str]:
        return [
            f"tl.store(p{operand} + ({at}) * {len(values)} + {k}, {value}, mask={mask})"
            for k, value in enumerate(values * self.given[operand])
        ]

    def names(self, name: str) -> list[str]:
        return [f"{name}{k}" for k in range(len(self.identity))]

    def assign(self, name: str, values: list[str]) -> list[str]:
        return [f"{', '.join(self.names(name))} = {', '.join(values)}"]

    def body(self) -> tuple[list[str], list[list[str]]]:
        program = build(self.step, self.precision)
        assignments, outputs = spell(program, spellings(self.precision), self.constant)
        return [f"{name} = {expression}" for name, expression in assignments], outputs


def _loop(v: ScanVariant, position: str, lines: list[str]) -> list[str]:
    node = f"tl.load(order + {position})" if v.tree else position
    head = [
        f"node = {node}",
        f"parent = {'tl.load(parents + node)' if v.tree else 'node - 1'}",
        "active = live & (begin + node < nodes)",
    ]
    # In a tree a lane reads what it stored before, and Triton may give the two different threads.
    tail = ["tl.debug_barrier()"] * v.tree
    # With NumPy 2.4, Triton's interpreter cannot take `range` of an argument.
    inside = (*head, *lines, *tail, "step += 1")
    return ["step = tl.zeros([], tl.int64)", "while step < length:", *(f"    {x}" for x in inside)]


def _forward(v: ScanVariant) -> list[str]:
    body, (product,) = v.body()
    above = v.load("in0_", 2, "start + parent", "active & (parent >= 0)", fill=True)
    step = [
        *(above if v.tree else []),
        *v.load("in1_", 0, "start + node", "active", fill=True),
        *body,
        *v.assign("in0_", product),
        *v.store(2, "start + node", "active", v.names("in0_")),
    ]
    return [
        *v.load("in0_", 1, "run - 1", "live & (begin > 0)", fill=True),
        *_loop(v, "step", step),
        *v.store(3, "run", "live", v.names("in0_")),
    ]


def _backward(v: ScanVariant) -> list[str]:
    body, (share, gradient) = v.body()
    has_parent = "active & (begin + parent >= 0)"

    def added(a: list[str], b: list[str]) -> list[str]:
        return [f"{x} + {y}" for x, y in zip(a, b, strict=True)]

    step = [
        *v.load("in0_", 1, "start + parent", has_parent, fill=True),
        *v.load("in1_", 0, "start + node", "active", fill=True),
        *v.load("own", 2, "start + node", "active"),
        *v.assign("in2_", added(v.names("own"), v.names("carried"))),
        *body,
    ]
    if not v.given[4]:
        step += v.store(2, "start + node", "active", v.names("in2_") if v.keep_sums else gradient)
    if v.tree:
        step += v.load("above", 2, "start + parent", has_parent)
        step += v.store(2, "start + parent", has_parent, added(v.names("above"), share))
    else:
        step += v.assign("carried", share)
    return [
        *v.load("carried", 3, "run", "live"),
        *_loop(v, "length - 1 - step", step),
        *v.store(4, "run - 1", "live & (begin > 0)", v.names("carried")),
    ]


def source(v: ScanVariant) -> str:
    """A function of the given operands, `order` and `parents` for a tree, and the sizes."""
    pointers = [f"p{i}" for i, given in enumerate(v.given) if given] + ["order", "parents"] * v.tree
    sizes = [f"{name}: tl.int64" for name in ("runs", "nodes", "chunks", "length")]
    lines = [
        f"def {v.symbol}({', '.join(pointers + sizes)}, BLOCK: tl.constexpr):",
        "run = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)",
        "live = run < runs",
        "begin = run % chunks * length",
        "start = run // chunks * nodes + begin",
        *(_backward(v) if v.step.backward else _forward(v)),
    ]
    return "\n    ".join(lines) + "\n"
