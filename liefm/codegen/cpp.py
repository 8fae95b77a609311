"""Prints the C++ bodies. The build runs `python -m liefm.codegen.cpp DIRECTORY`."""

import math
import sys
from pathlib import Path

from liefm.codegen.printing import INFIX, spell
from liefm.codegen.program import Pass, Program, build, passes
from liefm.formulas.catalog import FAMILIES
from liefm.formulas.family import Family
from liefm.formulas.scalar import DOUBLE, SINGLE

_TYPES = {"float": SINGLE, "double": DOUBLE}
_SPELLINGS = INFIX | {
    "where": "select({}, {}, {})",
    "fma": "fused({}, {}, {})",
    "sqrt": "root({})",
    "abs": "magnitude({})",
    "exponent": "exponent({})",
    "power_of_two": "power_of_two({})",
}


def _constant(value: float) -> str:
    return f"splat<T>({'not_a_number' if math.isnan(value) else repr(value)})"


def _ways(step: Pass, program: Program) -> int:
    """Two vectors at a time fill the waits in one's chain of dependent steps, for up to 1.5 times
    the speed. Short programs have no such waits, and long backward passes run out of registers."""
    size = len(program.steps)
    return 1 if size < 60 or (step.backward and size > 700) else 2


def _statements(step: Pass, program: Program, way: int) -> list[str]:
    suffix, index = "ab"[way], f"i + {way} * lanes<T>"
    spellings = _SPELLINGS | {"input": f"{suffix}_in{{}}.at[{{}}]"}
    assignments, outputs = spell(program, spellings, _constant, prefix=suffix)
    lines = []
    for i in _inputs_read(program):
        rows, columns = (1, 1, *step.inputs[i])[-2:]
        lines.append(f"const auto {suffix}_in{i} = load<T, {rows}, {columns}>(p{i}, {index});")
    lines += [f"const auto {name} = {expression};" for name, expression in assignments]
    store = "store_gradient" if step.backward else "store_mask" if step.formula.is_mask else "store"
    for i, entries in enumerate(outputs, len(step.inputs)):
        lines.append(f"{store}<T, {len(entries)}>(p{i}, {index}, {{{{{', '.join(entries)}}}}});")
    return lines


def _inputs_read(program: Program) -> list[int]:
    return sorted({node.args[0] for node in program.steps if node.op == "input"})


def _body(step: Pass, program: Program, scalar: str) -> str:
    ways, first_output = _ways(step, program), len(step.inputs)
    ports = [*_inputs_read(program), *range(first_output, first_output + len(step.outputs))]
    side_by_side = zip(*(_statements(step, program, way) for way in range(ways)), strict=True)
    return "\n".join(
        [
            f"static void {step.symbol}_{scalar}(const Port* ports, int64_t count) {{",
            f"  using T = {scalar};",
            f"  const Port {', '.join(f'p{i} = ports[{i}]' for i in ports)};",
            f"  for (int64_t i = 0; i < count; i += {ways} * lanes<T>) {{",
            *(f"    {' '.join(statements)}" for statements in side_by_side),
            "  }",
            "}",
        ]
    )


def _family_source(family: Family) -> str:
    bodies, rows = [], []
    for step in (step for formula in family.formulas().values() for step in passes(formula)):
        programs = {scalar: build(step, precision) for scalar, precision in _TYPES.items()}
        bodies += [_body(step, program, scalar) for scalar, program in programs.items()]
        versions = (
            f"{{{step.symbol}_{s}, {len(p.steps)}, {_ways(step, p)}}}" for s, p in programs.items()
        )
        rows.append(f'  {{"{step.symbol}", {", ".join(versions)}}},')
    table = [f"extern const Entry {family.name}_entries[] = {{", *rows, "  {},", "};"]
    return _source("ports.h", [*bodies, *table])


def _index_source() -> str:
    tables = [f"{family.name}_entries" for family in FAMILIES]
    return _source(
        "simd.h",
        [
            *(f"extern const Entry {table}[];" for table in tables),
            f"static const Entry* const tables[] = {{{', '.join(tables)}, nullptr}};",
            "extern const InstructionSet instruction_set = {vector_bytes, tables};",
        ],
    )


def _source(header: str, lines: list[str]) -> str:
    top = ["// Generated from liefm/formulas. Do not edit.", f'#include "{header}"']
    return "\n".join([*top, "namespace liefm::LIEFM_ISA {", *lines, "}", ""])


def main(directory: Path) -> None:
    """Writes the sources, leaving unchanged ones alone, and prints them as a CMake list."""
    sources = {family.name: _family_source(family) for family in FAMILIES}
    sources["index"] = _index_source()
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{name}.cpp" for name in sources]
    for path, source in zip(paths, sources.values(), strict=True):
        if not path.exists() or path.read_text() != source:
            path.write_text(source)
    print(";".join(path.as_posix() for path in paths), end="")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
