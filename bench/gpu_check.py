"""Builds, tests, tunes and benchmarks on a GPU machine with no network, into OUT/gpu-check.md.

Each stage has a time limit, and together they stay under 8 minutes. With no GPU it rehearses every
stage in Triton's interpreter, where the timings mean nothing.
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
SITE = ROOT / "build" / "gpu-check" / "site"
LIMIT = 470


def stages(out, cuda):
    device, workers = "cuda" if cuda else "cpu", str(min(12, os.cpu_count()))
    build = ["--no-deps", "--no-index", "--no-build-isolation", "--upgrade", "--target", SITE]
    yield (
        "Build",
        90,
        ["-m", "pip", "install", "-q", *build, f"-Cbuild-dir={SITE.parent / 'cmake'}", ROOT],
    )
    yield "Versions", 30, ["-m", "liefm", "info", "--device", device]
    pytest = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    parallel = [*pytest, "-n", workers, "--dist", "worksteal"]

    def benchmark(name, file, chosen, seconds):
        results, scope = out / f"{name}.json", "standard" if cuda else "quick"
        options = ["--device", device, "--scope", scope, "--benchmark-quiet", "-k", chosen]
        yield (
            f"Benchmark of {name}",
            seconds,
            [*pytest, *options, f"--benchmark-json={results}", ROOT / "bench" / file],
        )
        yield f"Results for {name}", 15, [ROOT / "bench" / "report.py", results, out, "--print"]

    # The most important come first, in case time runs out.
    own = [ROOT / "tests" / name for name in ("test_gpu.py", "test_grid.py")]
    yield (
        "Tests of flows",
        60,
        [*parallel, "-k", "cuda or test_gpu.py" if cuda else "one_launch", *own],
    )
    yield from benchmark("sampling", "test_flows.py", "test_default_flow", 50)
    # These also leave most of the kernels that the benchmark needs in Triton's cache.
    chosen = "cuda and not test_gpu.py and not test_grid.py" if cuda else "test_every_memory_layout"
    yield "Tests of ops", 100, [*parallel, "-k", chosen, ROOT / "tests"]
    yield from benchmark("ops", "test_ops.py", "test_op" if cuda else "liefm or copy or peer", 110)
    yield from benchmark("networks", "test_flows.py", "test_sample", 60)
    yield "Layouts", 70, [ROOT / "bench" / "gpu_layouts.py", device]


def run(arguments, seconds, environment, folder):
    """An interrupt, unlike a kill, lets pytest write what it has measured so far."""
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(
        command,
        env=environment,
        cwd=folder,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        for wait, then in ((seconds, signal.SIGINT), (10, signal.SIGKILL), (None, None)):
            try:
                return process.communicate(timeout=wait)[0], process.returncode
            except subprocess.TimeoutExpired:
                process.send_signal(then)
    raise AssertionError


def main(out):
    out.mkdir(parents=True, exist_ok=True)
    cuda, start, failed = torch.cuda.is_available(), time.monotonic(), []
    environment = os.environ | {"PYTHONPATH": str(SITE), "PYTHONUNBUFFERED": "1"}
    sections = ["# GPU check" if cuda else "# Rehearsal on the CPU: these timings mean nothing"]
    for title, seconds, arguments in stages(out, cuda):
        began = time.monotonic()
        # Two reports and the last interrupt must still fit.
        seconds = max(10, min(seconds, LIMIT - 30 - (began - start))) if cuda else LIMIT
        rehearsal = (
            {}
            if cuda or title.startswith("Tests")
            else {"TRITON_INTERPRET": "1", "LIEFM_BACKEND": "triton"}
        )
        text, code = run(arguments, seconds, environment | rehearsal, out)
        status = f"{title}: {'FAILED' if code else 'done'} in {time.monotonic() - began:.0f} s"
        print(status, flush=True)
        failed += [title] * bool(code)
        sections += [
            f"## {status}",
            text if text.lstrip().startswith(("#", "Share")) else f"```\n{text[-20_000:]}```",
        ]
        (out / "gpu-check.md").write_text("\n\n".join(sections))
        if failed == ["Build"]:
            break
    print(f"Results: {out / 'gpu-check.md'}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
