"""What the C++ and Triton printers share: naming values and filling in a table of spellings."""

from collections.abc import Callable, Mapping, Sequence

from liefm.codegen.program import Program
from liefm.formulas.scalar import Scalar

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


class Speller:
    """Turns steps into (variable, expression) pairs. `names` has an expression for each so far."""

    def __init__(
        self, spellings: Mapping[str, str], constant: Callable[[float], str], prefix: str = "t"
    ) -> None:
        self.names: dict[Scalar, str] = {}
        self._spellings, self._constant, self._prefix = spellings, constant, prefix

    def __call__(self, steps: Sequence[Scalar]) -> list[tuple[str, str]]:
        names, assignments = self.names, []
        for node in steps:
            if node.op == "constant":
                names[node] = self._constant(*node.args)
            elif node.op == "input":
                names[node] = self._spellings["input"].format(*node.args)
            else:
                expression = self._spellings[str(node.op)].format(*[names[x] for x in node.args])
                names[node] = f"{self._prefix}{len(names)}"
                assignments.append((names[node], expression))
        return assignments


def spell(
    program: Program,
    spellings: Mapping[str, str],
    constant: Callable[[float], str],
    prefix: str = "t",
) -> tuple[list[tuple[str, str]], list[list[str]]]:
    """The program as (variable, expression) pairs, and the expressions for each output."""
    speller = Speller(spellings, constant, prefix)
    assignments = speller(program.steps)
    return assignments, [[speller.names[x] for x in output] for output in program.outputs]
