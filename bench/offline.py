"""Compiles the Triton kernels for sm_80 and sm_90 with no GPU, and reports on the machine code.

python bench/offline.py {ops FAMILY | chosen KERNEL... | patterns | fused | layouts | networks
                         | flows SPACE:{fp16,fp32}:{80,90}...} [--json]
"""

import argparse
import itertools
import json
import math
import re
import subprocess
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import liefm
from liefm import fuse, se3
from liefm.codegen.program import PASSES, Pass, is_prebuilt
from liefm.codegen.triton import Pattern, Tuning, Variant, source
from liefm.flows.compiled import gpu as whole
from liefm.flows.sample import triton_normals
from liefm.formulas.scalar import DOUBLE, SINGLE
from liefm.kernels import gpu
from liefm.nn import triton_layers
from liefm.nn.grid import triton_lookup
from liefm.solvers import SCHEMES

ARCHS = (80, 90)
# An H100 issues about this many instructions in the time that it moves one byte.
INSTRUCTIONS_A_BYTE = 132 * 128 * 1.75e9 / 3.0e12
SECTORS_A_BYTE = 132 * 4 * 1.75e9 / 3.0e12  # and its L1 caches serve this many sectors


def dump(cubin, option):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        tool = triton.knobs.nvidia.cuobjdump.path
        return subprocess.run(
            [tool, option, file.name], capture_output=True, text=True, check=True
        ).stdout


def build(kernel, types, settings, arch):
    options = {k: v for k, v in settings.items() if k.islower()}
    constants = {k: v for k, v in settings.items() if k not in options}
    signature = dict(zip(kernel.arg_names, [*types, *["constexpr"] * len(constants)], strict=True))
    aligned = {(i,): [["tt.divisibility", 16]] for i, t in enumerate(types) if t.startswith("*")}
    compiled = triton.compile(
        ASTSource(kernel, signature, constants, aligned), GPUTarget("cuda", arch, 32), options
    )
    usage = dict(re.findall(r"(REG|STACK|LOCAL):(\d+)", dump(compiled.asm["cubin"], "-res-usage")))
    return compiled, {
        "kernel": kernel.__name__,
        "arch": arch,
        "registers": int(usage["REG"]),
        "spilled": int(usage["STACK"]) + int(usage["LOCAL"]),
        "shared": compiled.metadata.shared,
    }


def build_op(
    step, precision, arch, patterns=None, rank=1, wide=False, tuning=gpu.tuning, real=None
):
    patterns = patterns or (Pattern.PACKED,) * (len(step.inputs) + len(step.outputs))
    variant = Variant(step, precision, patterns, rank, wide, tuning)
    real = real or f"fp{precision.bits}"
    types = [real if ":" in x else "*i64" if "q" in x else f"*{real}" for x in variant.pointers()]
    if step.formula.is_mask:
        types[-1] = "*i1"
    types += [f"i{x[-2:]}" for x in variant.integers()]
    settings = {"BLOCK": tuning.block} | variant.options()
    compiled, row = build(gpu.jit(step.symbol, source(variant)), types, settings, arch)
    approximate = re.search(r"(div|sqrt|rcp)\.(approx|full)", compiled.asm["ptx"])
    return compiled, row | {"bits": precision.bits, "approximate": bool(approximate)}


def ops(family):
    """The family's common ops, in both precisions and for both architectures."""
    prebuilt = filter(is_prebuilt, PASSES.values())
    steps = [step for step in prebuilt if step.formula.name.startswith(f"{family}.")]
    return [
        build_op(*combination)[1]
        for combination in itertools.product(steps, (SINGLE, DOUBLE), ARCHS)
    ]


def chosen(*kernels):
    """Each is written as so3_exp:32:90, for that pass in float32 on sm_90."""
    return [
        build_op(PASSES[symbol], SINGLE if bits == "32" else DOUBLE, int(arch))[1]
        for symbol, bits, arch in (kernel.split(":") for kernel in kernels)
    ]


def patterns():
    p = Pattern
    strided = (p.STRIDED, p.PACKED, p.NUMBER, p.STRIDED, p.SUMMED, p.PACKED, p.UNUSED)
    indexed = (p.INDEXED, p.INDEXED, p.STRIDED, p.PACKED, p.SCATTERED, p.UNUSED, p.SUMMED)
    return [
        build_op(PASSES["so3_retract_backward"], precision, arch, mixed, 3, wide)[1]
        for mixed in (strided, indexed)
        for precision, arch, wide in ((SINGLE, 90, False), (DOUBLE, 80, True))
    ]


def fused():
    """A pose graph's residual, its derivatives and its Jacobians, and half-precision operands."""
    residual = fuse(se3, se3, se3)(
        lambda Z, A, B: se3.difference(Z, se3.compose(se3.inverse(A), B))
    )
    values, jacobians = (
        Pass(residual._plan(False, argnums)[0].formula) for argnums in ((), (1, 2))
    )
    steps = (values, values.derive(True), values.derive(False), jacobians)
    return [build_op(step, SINGLE, 90)[1] for step in steps] + [
        build_op(PASSES["se3_exp_backward"], SINGLE, 80, real=real)[1] for real in ("fp16", "bf16")
    ]


def sectors(ttgir, operation, entries):
    """32-byte sectors that a float32 element's loads or stores touch, summed over instructions.

    It replays each access's compiled thread layout over the first warp's addresses.
    """
    layouts = dict(re.findall(r"(#blocked\d*) = #ttg.blocked<\{(.*?)\}>", ttgir))
    accesses = re.findall(
        rf"tt\.{operation} .*: tensor<([\dx]+)x!tt.ptr<f32>, (#blocked\d*)>", ttgir
    )
    total, sizes = 0.0, iter(entries)
    left = 0
    for shape, name in accesses:
        each, threads = (json.loads(x) for x in re.findall(r"\[.*?\]", layouts[name])[:2])
        if not left:
            left = k = next(sizes)
        if "x" not in shape:  # one entry of every element
            touched, left = len({lane * each[0] * k // 8 for lane in range(32)}) / 32, left - 1
        else:
            starts = range(0, int(shape.split("x")[1]), threads[1] * each[1])
            count = sum(
                len(
                    {
                        (r * k + c) // 8
                        for r in range(threads[0])
                        for c in range(s, min(k, s + threads[1] * each[1]))
                    }
                )
                for s in starts
            )
            touched, left = count / threads[0], 0
        total += touched
    return round(total, 3)


def layouts():
    rows = []
    names = ("so3_exp", "so3_log", "so3_exp_backward", "so3_compose", "se3_exp", "sl2_log")
    for name, loads, stores in itertools.product(names, (False, True), (False, True)):
        step, tuning = PASSES[name], Tuning(gpu.tuning.block, gpu.tuning.warps, loads, stores)
        compiled, row = build_op(step, SINGLE, 90, tuning=tuning)
        read, written = ([math.prod(s) for s in shapes] for shapes in (step.inputs, step.outputs))
        # The code after the last EXIT is the rarely taken tail of division and square root.
        sass = dump(compiled.asm["cubin"], "-sass").rpartition("EXIT")[0]
        rows.append(
            row
            | {
                "tile_loads": loads,
                "tile_stores": stores,
                "default": tuning == gpu.tuning,
                "load_sectors": sectors(compiled.asm["ttgir"], "load", read),
                "store_sectors": sectors(compiled.asm["ttgir"], "store", written),
                "ideal_store_sectors": sum(written) / 8,
                "instructions": len(re.findall(r"/\*[0-9a-f]{4}\*/", sass))
                * 32
                * tuning.warps
                // tuning.block,
                "load_sector_budget": round(SECTORS_A_BYTE * 4 * sum(read + written), 1),
                "instruction_budget": round(INSTRUCTIONS_A_BYTE * 4 * sum(read + written)),
            }
        )
    return rows


def networks():
    rows = []
    for arch, (dtype, real) in itertools.product(
        ARCHS, ((torch.float16, "*fp16"), (torch.float32, "*fp32"))
    ):
        jobs = []
        for shape in ((512, 6), (256, 70), (256, 272), (512, 512), (3, 512)):
            activate = shape[0] > 3
            types = [real, real, "*fp32", real if activate else "*fp32", "i32"]
            settings = triton_layers.dense_settings(torch.empty(shape, dtype=dtype), activate)
            jobs.append(
                (
                    triton_layers.dense_kernel,
                    types,
                    settings,
                    (99 if arch == 80 else 227) * 1024,
                    shape,
                )
            )
        for width in (w for w in (32, 64, 128, 256) if w <= triton_layers.TRAJECTORY_WIDTHS[dtype]):
            types = ["*fp32", "*fp32", "*fp32", real, "*fp32", real, "*fp32", "i32", "i32"]
            settings = triton_layers.trajectory_settings(3, width, 3, dtype) | {"PER_STEP": 2}
            jobs.append((triton_layers.trajectory_kernel, types, settings, 64 * 1024, width))
        for kernel, types, settings, limit, size in jobs:
            compiled, row = build(kernel, types, settings, arch)
            rows.append(
                row
                | {
                    "size": size,
                    "dtype": real[1:],
                    "shared_limit": limit,
                    "tensor_cores": "mma" in compiled.asm["ptx"],
                    # Asynchronous products whose left operand is in registers, not shared memory.
                    "products_from_registers": len(
                        re.findall(r"HGMMA\S* R\d+, R\d+", dump(compiled.asm["cubin"], "-sass"))
                    ),
                }
            )
    return rows


def flows(*spaces):
    """The default flow's one kernel on these spaces, the grid's lookups, the noise and the waves."""
    reals, grid = ["*fp32"] * 4, {"LEVELS": 22, "FEATURES": 9} | triton_lookup.SETTINGS
    sizes, waves = ["i32"] * 3, {"FEATURES": 16, "OUTPUTS": 256} | triton_layers.WAVE_TILES
    jobs = [
        (triton_lookup.look_up_kernel, [*reals, "*fp32", *sizes], grid, 80),
        (triton_lookup.look_back_kernel, [*reals, *reals[:3], *sizes], grid, 90),
        (triton_layers.waves_kernel, [*reals, "*fp32", "*fp16", "i32"], waves, 90),
    ]
    noise = {"WIDTH": 11} | triton_normals.SETTINGS
    jobs.append((triton_normals.normals_kernel, ["*fp32", "*i64", "i64", "i64"], noise, 80))
    for name, real, arch in (space.split(":") for space in spaces):
        path = liefm.Flow(getattr(liefm, name)).path
        kernel = whole.kernel_of(whole.sampler_source(path, SCHEMES["midpoint"], False).text)
        types = ["*fp32", "*i64", "*fp32", "*fp32", "*fp64", *["*fp32"] * 9]
        types += [f"*{real}", "*fp32", f"*{real}", "i64", *sizes]
        dtype = torch.float16 if real == "fp16" else torch.float32
        settings = {"LEVELS": 22} | whole.settings_for(path.features, 64, 3, dtype)
        jobs.append((kernel, types, settings, int(arch)))
    return [build(*job)[1] for job in jobs]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "what", choices=["ops", "chosen", "patterns", "fused", "layouts", "networks", "flows"]
    )
    parser.add_argument("names", nargs="*")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    found = globals()[arguments.what](*arguments.names)
    lines = (" | ".join(map(str, cells)) for cells in [found[0], *(row.values() for row in found)])
    print(json.dumps(found) if arguments.json else "\n".join(lines))
