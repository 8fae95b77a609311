"""Prints a Triton kernel for one pass and one memory layout."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

from liefm.codegen.printing import INFIX, spell
from liefm.codegen.program import Pass, build
from liefm.formulas.family import Shape
from liefm.formulas.scalar import Precision

_TILE = 16
# Triton's compile time grows with the loads times the square of the operations. So a program longer
# than this loads by tiles, whose few extra instructions it does not feel.
_LONG_PROGRAM = 400


class Pattern(IntEnum):
    """How an operand lies in memory. The same list is in csrc/module.cpp."""

    PACKED = 0
    STRIDED = 1
    NUMBER = 2
    SUMMED = 3
    UNUSED = 4
    INDEXED = 5
    SCATTERED = 6  # the gradient of an indexed operand


class Tuning(NamedTuple):
    """A tile moves whole elements in one masked `[block, 2^k]` access, not an entry at a time.

    A tile has at most 16 entries of each element. Elements that fill their tiles are always
    loaded by them.
    """

    block: int = 128
    warps: int = 4
    tile_loads: bool = False
    tile_stores: bool = True

    def options(self) -> dict[str, int]:
        """Left to itself, ptxas spills a few bytes to reach a round number of registers."""
        return {"num_warps": self.warps, "maxnreg": 255}


@dataclass(frozen=True)
class Variant:
    """Everything that a kernel's source depends on. `wide` is for 2^31 elements or more."""

    step: Pass
    precision: Precision
    patterns: tuple[Pattern, ...]
    rank: int
    wide: bool
    tuning: Tuning

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return self.step.inputs + self.step.outputs

    @property
    def dtype(self) -> str:
        return f"tl.float{self.precision.bits}"

    def options(self) -> dict[str, Any]:
        """Only a debug build keeps the assertion that an index is in range."""
        asserting = {"debug": True, "sanitize_overflow": False}
        return self.tuning.options() | (asserting if Pattern.INDEXED in self.patterns else {})

    def pointers(self) -> list[str]:
        """The parameters for the operands and the outputs, in the launcher's order."""
        names = {Pattern.NUMBER: [f"p{{}}: {self.dtype}"], Pattern.UNUSED: []}
        names[Pattern.INDEXED] = ["p{}", "q{}"]
        return [x.format(i) for i, p in enumerate(self.patterns) for x in names.get(p, ["p{}"])]

    def integers(self) -> list[str]:
        """The integer parameters, in the launcher's order. No kernel depends on their values."""
        sizes, strides = ["count", *(f"size{d}" for d in range(self.rank - 1))], []
        for i, pattern in enumerate(self.patterns):
            if pattern in (Pattern.STRIDED, Pattern.SUMMED, Pattern.INDEXED):
                strides += [f"step{i}_{d}" for d in range(self.rank)]
                strides += [f"stride{i}_{d}" for d in range(len(self.shapes[i]))]
                strides += [f"rows{i}", f"row_stride{i}"] * (pattern == Pattern.INDEXED)
        counter = "tl.int64" if self.wide else "tl.int32"
        return [*(f"{x}: {counter}" for x in sizes), *(f"{x}: tl.int64" for x in strides)]


def spellings(p: Precision) -> dict[str, str]:
    dtype = f"tl.float{p.bits}"
    integer, single = f"tl.int{p.bits}", p.bits == 32
    biased = f"({{}}.to(tl.int32) + {p.bias}).to({integer})"
    return INFIX | {
        "input": "in{}_{}",
        "where": "tl.where({}, {}, {})",
        "fma": "tl.fma({}, {}, {})",
        "abs": "tl.abs({})",
        "merge": "tl.abs({}) + tl.abs({})",
        # In float32 the plain forms are approximate.
        "sqrt": "tl.sqrt_rn({})" if single else "tl.sqrt({})",
        "div": "tl.div_rn({}, {})" if single else "{} / {}",
        "power_of_two": f"({biased} << {p.mantissa}).to({dtype}, bitcast=True)",
        "exponent": f"(({{}}.to({integer}, bitcast=True) >> {p.mantissa}) - {p.bias}).to({dtype})",
    }


def constant(p: Precision, value: float) -> str:
    # A bare literal would be rounded to float32 in comparisons, `tl.where` and `tl.fma`.
    return f'tl.full([BLOCK], float("{value!r}"), tl.float{p.bits})'


def _width(entries: int) -> int:
    return 1 << (entries - 1).bit_length()


def _tiles(i: int, entries: int) -> Iterator[tuple[range, str, str]]:
    """The entries, the pointers and the mask of each of a packed operand's tiles."""
    for start in range(0, entries, _TILE):
        count = min(entries - start, _TILE)
        column = f"tl.arange(0, {_width(count)})[None, :]"
        pointers = f"p{i} + first * {entries} + (lane[:, None] * {entries} + {start} + {column})"
        mask = "live[:, None]" + f" & ({column} < {count})" * (count < _width(count))
        yield range(start, start + count), pointers, mask


def joined(values: Sequence[str]) -> str:
    if len(values) == 1:
        return values[0]
    return f"tl.join({joined(values[::2])}, {joined(values[1::2])})"


def split(tile: str, names: Sequence[str]) -> list[str]:
    if len(names) == 1:
        return [f"{names[0]} = {tile}"]
    even, odd = f"{tile}e", f"{tile}o"
    return [
        f"{even}, {odd} = tl.split({tile})",
        *split(even, names[::2]),
        *split(odd, names[1::2]),
    ]


def _entry_offsets(variant: Variant, i: int) -> tuple[list[str], list[str]]:
    """Lines that set `at{i}` to each element's offset, and each entry's offset from it."""
    shape, pattern = variant.shapes[i], variant.patterns[i]
    entries = math.prod(shape)
    if pattern == Pattern.PACKED:
        return [f"at{i} = first * {entries} + lane * {entries}"], [str(k) for k in range(entries)]
    if pattern == Pattern.SCATTERED:
        row = f"row{i - len(variant.step.inputs)}"
        return [f"at{i} = {row} * {entries}"], [str(k) for k in range(entries)]
    terms = " + ".join(f"index{d}.to(tl.int64) * step{i}_{d}" for d in range(variant.rank))
    strides = [f"apart{i}_{d} = tl.cast(stride{i}_{d}, tl.int64)" for d in range(len(shape))]
    offsets = [
        " + ".join(f"{n} * apart{i}_{d}" for d, n in enumerate(index)) or "0"
        for index in itertools.product(*map(range, shape))
    ]
    lines = _look_up(i, terms) if pattern == Pattern.INDEXED else [f"at{i} = {terms}"]
    return lines + strides, [f"({offset})" for offset in offsets]


def _look_up(i: int, place: str) -> list[str]:
    """An index out of range reads row 0, in the moment before its assertion stops the kernel."""
    return [
        f"row{i} = tl.load(q{i} + {place}, mask=live, other=0).to(tl.int64)",
        f"row{i} = tl.where(row{i} < 0, row{i} + rows{i}, row{i})",
        f"inside{i} = (row{i} >= 0) & (row{i} < rows{i})",
        f'tl.device_assert(inside{i}, "liefm.at: index out of range")',
        f"row{i} = tl.where(inside{i}, row{i}, 0)",
        f"at{i} = row{i} * row_stride{i}",
    ]


def _load(variant: Variant, i: int, by_tiles: bool) -> list[str]:
    entries, pattern = math.prod(variant.shapes[i]), variant.patterns[i]
    if pattern == Pattern.NUMBER:
        return [f"in{i}_0 = tl.full([BLOCK], p{i}, {variant.dtype})"]
    # Half precision is widened here, and `tl.store` rounds to its pointer's type.
    widened = f".to({variant.dtype})"
    tiled = by_tiles or entries == _width(entries) or entries % _TILE == 0
    if pattern == Pattern.PACKED and tiled and entries > 1:
        lines = []
        for held, pointers, mask in _tiles(i, entries):
            tile, shape = f"tile{i}_{held.start}", ["BLOCK", *"2" * (len(held) - 1).bit_length()]
            loaded = f"tl.load({pointers}, mask={mask}){widened}"
            lines.append(f"{tile} = tl.reshape({loaded}, [{', '.join(shape)}])")
            lines += split(tile, [f"in{i}_{held.start + k}" for k in range(_width(len(held)))])
        return lines
    lines, offsets = _entry_offsets(variant, i)
    return lines + [
        f"in{i}_{k} = tl.load(p{i} + at{i} + {offset}, mask=live){widened}"
        for k, offset in enumerate(offsets)
    ]


def _store(variant: Variant, i: int, values: list[str]) -> list[str]:
    pattern = variant.patterns[i]
    if pattern == Pattern.UNUSED:
        return []
    if variant.step.formula.is_mask:
        values = [f"{values[0]} > 0"]
    if pattern == Pattern.PACKED and variant.tuning.tile_stores and len(values) > 1:
        lines = []
        for held, pointers, mask in _tiles(i, len(values)):
            width = _width(len(held))
            tile = joined((values[held.start : held.stop] * 2)[:width])
            lines.append(f"tl.store({pointers}, tl.reshape({tile}, [BLOCK, {width}]), mask={mask})")
        return lines
    lines, offsets = _entry_offsets(variant, i)
    if pattern not in (Pattern.SUMMED, Pattern.SCATTERED):
        pairs = zip(offsets, values, strict=True)
        return lines + [f"tl.store(p{i} + at{i} + {o}, {x}, mask=live)" for o, x in pairs]
    # A block that adds into one element sums first: atomics on one address run one at a time.
    add = '    tl.atomic_add(p{} + {} + {}, {}, sem="relaxed")'
    return [
        *lines,
        f"top{i} = tl.max(tl.where(live, at{i}, 0), 0)",
        f"if top{i} == tl.min(tl.where(live, at{i}, top{i}), 0):",
        *(
            add.format(i, f"top{i}", k, f"tl.sum(tl.where(live, {x}, 0), 0)")
            for k, x in enumerate(values)
        ),
        "else:",
        *(add.format(i, f"at{i}", k, f"{x}, mask=live") for k, x in enumerate(values)),
    ]


def _indices(variant: Variant) -> list[str]:
    lines = [
        "first = tl.program_id(0).to(tl.int64) * BLOCK",
        "lane = tl.arange(0, BLOCK)",
        "live = lane < tl.minimum(count - first, BLOCK).to(tl.int32)",
        # 64-bit division is several times slower on a GPU.
        "index0 = first + lane" if variant.wide else "index0 = first.to(tl.int32) + lane",
    ]
    for d in range(variant.rank - 1):
        lines += [f"index{d + 1} = index{d} // size{d}", f"index{d} -= index{d + 1} * size{d}"]
    return lines


def source(variant: Variant) -> str:
    """A function `variant.step.symbol(*pointers, *integers, BLOCK)`."""
    step, p = variant.step, variant.precision
    assignments, outputs = spell(build(step, p), spellings(p), partial(constant, p))
    lines, long = _indices(variant), len(assignments) > _LONG_PROGRAM
    crowded = long and p.bits == 64  # short of registers, so an operand waits until it is read
    by_tiles = variant.tuning.tile_loads or long
    loads = {f"in{i}_": _load(variant, i, by_tiles) for i in range(len(step.inputs))}
    for name, expression in assignments:
        for operand in [x for x in loads if x in expression or not crowded]:
            lines += loads.pop(operand)
        lines.append(f"{name} = {expression}")
    lines += itertools.chain(*loads.values())
    for i, values in enumerate(outputs, len(step.inputs)):
        lines += _store(variant, i, values)
    parameters = ", ".join([*variant.pointers(), *variant.integers(), "BLOCK: tl.constexpr"])
    return "\n    ".join([f"def {step.symbol}({parameters}):", *lines]) + "\n"
