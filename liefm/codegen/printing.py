"""What the C++ and Triton printers share: naming values and filling in a table of spellings."""

from collections.abc import Callable, Mapping

from liefm.codegen.program import Program
from liefm.formulas.scalar import Real, Scalar

INFIX = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "neg": "-{}",
    "lt": "{} < {}",
    "le": "{} <= {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "detach": "{}",
}


def spell(
    program: Program,
    spellings: Mapping[str, str],
    constant: Callable[[float], str],
    prefix: str = "t",
) -> tuple[list[tuple[str, str]], list[list[str]]]:
    """The program as (variable, expression) pairs, and the expressions for each output."""
    names: dict[Scalar, str] = {}

    def name(value: Real) -> str:
        return names[value] if isinstance(value, Scalar) else constant(float(value))

    assignments: list[tuple[str, str]] = []
    for node in program.steps:
        if node.op == "input":
            names[node] = spellings["input"].format(*node.args)
        else:
            names[node] = f"{prefix}{len(assignments)}"
            assignments.append((names[node], spellings[str(node.op)].format(*map(name, node.args))))
    return assignments, [[name(x) for x in output] for output in program.outputs]
