"""The Triton kernels, compiled for real GPUs on a machine that need not have one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from liefm.codegen import triton
from liefm.codegen.program import PASSES, build
from liefm.formulas.catalog import FAMILIES
from liefm.formulas.scalar import DOUBLE, SINGLE

pytest.importorskip("triton")
BENCH = Path(__file__).parents[1] / "bench"

# Between them these have every operation and every way to load and store, in both precisions.
# The last needs the most registers of all.
CHOSEN = [
    *("sl2_log_backward:32:80", "so3_from_6d:32:90", "se2_contains:32:80", "se3_log:32:90"),
    *("sl2_log_backward:64:90", "so3_from_6d:64:80", "so3_contains:64:90", "so2_exp:64:80"),
    *("se3_normalize_backward:64:90", "se3_interpolate_backward:64:80"),
]


def compiled(*arguments):
    return output_of("offline.py", "--json", *arguments)


def output_of(script, *arguments):
    # The interpreter and the compiler cannot share a process.
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    command = [sys.executable, BENCH / script, *arguments]
    rows = json.loads(
        subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    )
    assert rows
    return rows


def check_ops(rows):
    assert {row["arch"] for row in rows} == {80, 90}
    assert [row for row in rows if row["spilled"] or row["shared"] > 48 * 1024] == []
    # float32 division and square root must be the correctly rounded ones.
    assert not any(row["approximate"] for row in rows)


@pytest.mark.skipif(not os.environ.get("LIEFM_TEST_EVERY_KERNEL"), reason="see make gpu-compile")
@pytest.mark.parametrize("family", [family.name for family in FAMILIES])
def test_every_kernel_compiles_for_sm80_and_sm90_without_spills(family):
    check_ops(compiled("ops", family))


def test_the_chosen_kernels_compile_without_spills():
    check_ops(compiled("chosen", *CHOSEN))


@pytest.mark.parametrize("precision", [SINGLE, DOUBLE], ids=["f32", "f64"])
def test_the_chosen_kernels_have_every_operation(precision):
    steps = [PASSES[name.split(":")[0]] for name in CHOSEN if f":{precision.bits}:" in name]
    used = {node.op for step in steps for node in build(step, precision).steps}
    assert used >= triton.spellings(precision).keys()


def test_strided_summed_indexed_and_number_operands_compile():
    assert not any(row["spilled"] for row in compiled("patterns"))


def test_a_new_batch_size_compiles_nothing():
    """Another alignment or dtype must, and the short way to a launch must give what Triton's does."""
    found = output_of("gpu_host.py", "--count")
    assert set(found["loaded"]) == {5}
    assert found["others"] == 2
    assert found["second"] == found["first"]


def test_fused_functions_and_half_precision_compile():
    assert [row for row in compiled("fused") if row["spilled"] or row["shared"] > 48 * 1024] == []


def test_the_default_layout_touches_few_sectors():
    rows = compiled("layouts")
    for default in (row for row in rows if row["default"]):
        rivals = [row for row in rows if row["kernel"] == default["kernel"]]
        assert default["store_sectors"] == min(row["store_sectors"] for row in rivals)
        assert default["store_sectors"] <= 1.5 * default["ideal_store_sectors"]
        # Neither may hold a kernel below 85% of an H100's copy speed.
        assert 0.85 * default["load_sectors"] <= default["load_sector_budget"]
        assert 0.85 * default["instructions"] <= default["instruction_budget"]


def test_network_kernels_fit_on_chip():
    rows = compiled("networks")
    assert [row for row in rows if row["spilled"] or row["shared"] > row["shared_limit"]] == []
    assert all(row["tensor_cores"] for row in rows)
    # On sm_90 a half-precision layer's loop would overwrite such registers while they are in use.
    half = [row for row in rows if row["dtype"] == "fp16"]
    assert {row["kernel"] for row in half if row["products_from_registers"]} == {
        "trajectory_kernel"
    }


def test_the_default_flows_kernels_fit_on_chip():
    *rows, full = compiled("flows", "sphere:fp16:90", "sphere:fp32:80")
    assert [row for row in rows if row["spilled"] or row["shared"] > 64 * 1024] == []
    # Full precision takes three tf32 products for each, whose operands do not all fit.
    assert full["spilled"] <= 256
