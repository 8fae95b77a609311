"""Prints the C++ bodies. The build runs `python -m liefm.codegen.cpp DIRECTORY`."""

import math
import sys
from collections.abc import Sequence
from pathlib import Path

from liefm.codegen.printing import INFIX, Speller
from liefm.codegen.program import PASSES, Pass, Program, build, is_prebuilt
from liefm.codegen.trace import LEAVES
from liefm.formulas.catalog import FAMILIES
from liefm.formulas.family import Family, Shape
from liefm.formulas.scalar import DOUBLE, SINGLE, Scalar

_TYPES = {"float": SINGLE, "double": DOUBLE}
SPELLINGS = INFIX | {
    "where": "select({}, {}, {})",
    "fma": "fused({}, {}, {})",
    "sqrt": "root({})",
    "abs": "magnitude({})",
    "exponent": "exponent({})",
    "power_of_two": "power_of_two({})",
    "merge": "merge({}, {})",
}

# A compiler's time grows faster than a function's length, so long programs are cut into parts.
_LONGEST, _PART = 1500, 400
_MOST_IN_REGISTERS = 200  # entries of all operands: more are transposed into memory


def constant(value: float) -> str:
    return f"splat<T>({repr(value).replace('nan', 'not_a_number').replace('inf', 'infinity')})"


def _ways(program: Program) -> int:
    """Two vectors at a time fill the waits in one's chain of dependent steps, for up to 1.5 times
    the speed. Short programs have no such waits, and long ones run out of registers."""
    return 2 if 60 <= program.size <= 700 else 1


def _inputs_read(program: Program) -> list[int]:
    return sorted({node.args[0] for node in program.steps if node.op == "input"})


def _outputs_written(step: Pass, program: Program) -> dict[int, Sequence[Scalar]]:
    return {i: x for i, x in enumerate(program.outputs, len(step.inputs)) if x}


def _load_shape(shape: Shape) -> str:
    rows, columns = shape if len(shape) == 2 else (1, math.prod(shape))
    return f"<T, {rows}, {columns}>"


def _store(step: Pass) -> str:
    return "store_gradient" if step.backward else "store_mask" if step.formula.is_mask else "store"


def _statements(step: Pass, program: Program, way: int) -> list[str]:
    suffix, index = "ab"[way], f"i + {way} * lanes<T>"
    speller = Speller(SPELLINGS | {"input": f"{suffix}_in{{}}.at[{{}}]"}, constant, suffix)
    lines = [
        f"const auto {suffix}_in{i} = load{_load_shape(step.inputs[i])}(p{i}, {index});"
        for i in _inputs_read(program)
    ]
    lines += [f"const auto {name} = {value};" for name, value in speller(program.steps)]
    for i, entries in _outputs_written(step, program).items():
        pack = ", ".join(speller.names[x] for x in entries)
        lines.append(f"{_store(step)}<T, {len(entries)}>(p{i}, {index}, {{{{{pack}}}}});")
    return lines


def is_truth(node: Scalar) -> bool:
    while node.op in ("where", "detach"):
        node = node.args[-1]
    return node.op in ("lt", "le", "and", "or")


def _assignments(operand: int, entries: list[int], value: str) -> str:
    """One value may fill thousands of entries, as the zero of a sparse Jacobian does."""
    if len(entries) < 8:
        return "  " + " ".join(f"f.operand{operand}.at[{k}] = {value};" for k in entries)
    table = f"static const int at[] = {{{', '.join(map(str, entries))}}};"
    return f"  {{ {table} for (const int k : at) f.operand{operand}.at[k] = {value}; }}"


def _in_parts(step: Pass, program: Program) -> tuple[list[str], list[str]]:
    """A `Frame` and functions of it, which hand values on through it; and the statements that run them."""
    parts = [program.steps[i : i + _PART] for i in range(0, len(program.steps), _PART)]
    last_use = {x: n for n, part in enumerate(parts) for node in part for x in node.args}
    written, read = _outputs_written(step, program), _inputs_read(program)
    places: dict[Scalar, dict[int, list[int]]] = {}
    for i, entries in written.items():
        for k, node in enumerate(entries):
            places.setdefault(node, {}).setdefault(i, []).append(k)

    speller = Speller(SPELLINGS | {"input": "f.operand{}.at[{}]"}, constant)
    functions, kept = [], 0
    for n, part in enumerate(parts):
        functions.append(f"LIEFM_APART void part{n}(Frame& f) {{")
        later = {}
        for node in part:
            functions += [f"  const auto {name} = {value};" for name, value in speller([node])]
            name = speller.names[node]
            functions += [_assignments(i, at, name) for i, at in places.get(node, {}).items()]
            if last_use.get(node, n) > n and node.op not in LEAVES:
                functions.append(f"  f.kept[{kept}] = Vec<T>({name});")
                later[node] = f"Truth<T>(f.kept[{kept}])" if is_truth(node) else f"f.kept[{kept}]"
                kept += 1
        speller.names.update(later)
        functions.append("}")

    shapes = step.inputs + step.outputs
    packs = [f"Pack<T, {math.prod(shapes[i])}> operand{i};" for i in (*read, *written)]
    statements = [
        f"Frame& f = *static_cast<Frame*>(ports[{len(shapes)}].data);",
        *(f"load_into{_load_shape(shapes[i])}(p{i}, i, f.operand{i});" for i in read),
        *(f"part{n}(f);" for n in range(len(parts))),
        *(f"{_store(step)}(p{i}, i, f.operand{i});" for i in written),
    ]
    frame = f"struct Frame {{ {' '.join(packs)} Vec<T> kept[{kept + 1}]; }};"
    return [frame, *functions], statements


def _version(step: Pass, scalar: str) -> list[str]:
    """A namespace with the pass's body for one type, and the `Version` that describes it."""
    program = build(step, _TYPES[scalar])
    ways, entries = _ways(program), sum(map(math.prod, step.inputs + step.outputs))
    if program.size > _LONGEST or entries > _MOST_IN_REGISTERS:
        (top, statements), ways, frame = _in_parts(step, program), 1, "sizeof(Frame)"
    else:
        side_by_side = zip(*(_statements(step, program, way) for way in range(ways)), strict=True)
        top, statements, frame = [], [" ".join(row) for row in side_by_side], "0"
    ports = [*_inputs_read(program), *_outputs_written(step, program)]
    return [
        f"namespace {{ namespace {step.symbol}_{scalar} {{",
        f"using T = {scalar};",
        *top,
        "void run(const Port* ports, int64_t count) {",
        f"  const Port {', '.join(f'p{i} = ports[{i}]' for i in ports)};",
        f"  for (int64_t i = 0; i < count; i += {ways} * lanes<T>) {{",
        *(f"    {statement}" for statement in statements),
        "  }",
        "}",
        f"constexpr Version version = {{run, {program.size}, {ways}, {frame}, takes_rows}};",
        "}}",
    ]


def library_source(step: Pass, double: bool) -> str:
    """The source of a shared library that exports one body, as `liefm_version`."""
    scalar = "double" if double else "float"
    exported = f'extern "C" const Version liefm_version = {step.symbol}_{scalar}::version;'
    source = translation_unit("ports.h", [*_version(step, scalar), exported])
    return f"#define LIEFM_TAKES_ROWS\n{source}"


def _family_source(family: Family) -> str:
    bodies, rows = [], []
    own = [step for step in PASSES.values() if step.formula.name.startswith(f"{family.name}.")]
    for step in filter(is_prebuilt, own):
        bodies += [line for scalar in _TYPES for line in _version(step, scalar)]
        versions = ", ".join(f"{step.symbol}_{scalar}::version" for scalar in _TYPES)
        rows.append(f'  {{"{step.symbol}", {versions}}},')
    table = [f"extern const Entry {family.name}_entries[] = {{", *rows, "  {},", "};"]
    return translation_unit("ports.h", [*bodies, *table])


def _index_source() -> str:
    tables = [f"{family.name}_entries" for family in FAMILIES]
    return translation_unit(
        "halves.h",
        [
            *(f"extern const Entry {table}[];" for table in tables),
            f"static const Entry* const tables[] = {{{', '.join(tables)}, nullptr}};",
            "extern const InstructionSet instruction_set =",
            "    {vector_bytes, LIEFM_FLAGS, tables, widen, narrow};",
        ],
    )


def translation_unit(header: str, lines: list[str]) -> str:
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
