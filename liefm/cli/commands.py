"""One function a command. Each returns its result as facts and as text, on the first process."""

import math
import os
import platform
import time
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

import liefm
from liefm.data import writing
from liefm.files import require_writable
from liefm.flows import distributed
from liefm.flows.conditions import Conditions
from liefm.flows.likelihood import require_density
from liefm.flows.sampling import Sampler
from liefm.geometry import BUILT_IN
from liefm.kernels import backend

Report = tuple[dict[str, Any], str] | None
_PLOTTED = 1_000_000


def _device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        if name == "cuda":
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(
            f"--device {name} cannot be used: {str(error).partition(chr(10))[0][:200]}"
        ) from None
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def _require_distinct(*paths: Path | None) -> None:
    given = [path.resolve() for path in paths if path]
    for path in given:
        if given.count(path) > 1:
            raise ValueError(f"{path} is named twice, and would be overwritten")


def _steps(arguments: Namespace) -> dict[str, Any]:
    return {} if arguments.steps is None else {"steps": arguments.steps}


def fit(arguments: Namespace) -> Report:
    device, output, start = _device(arguments.device), arguments.output, time.perf_counter()
    _require_distinct(arguments.data, output)
    require_writable(output)
    checkpoint, space = Path(f"{output}.checkpoint"), BUILT_IN[arguments.space]
    points = liefm.data.read(arguments.data, space, arguments.columns)
    flow = liefm.Flow(space, arguments.method).to(device)
    try:
        history = liefm.fit(
            flow,
            points,
            seed=arguments.seed,
            checkpoint=checkpoint,
            resume=arguments.resume,
            **_steps(arguments),
        )
    except KeyboardInterrupt:
        saved = f"The run is saved in {checkpoint}: add --resume to continue it."
        raise KeyboardInterrupt(saved if checkpoint.exists() else "") from None
    if distributed.join(device)[0]:
        return None
    flow.save(output)
    checkpoint.unlink(missing_ok=True)
    steps, seconds = len(history.losses), time.perf_counter() - start
    facts = {
        "model": str(output),
        "points": len(points),
        "method": flow.method,
        "steps": steps,
        "seconds": seconds,
    }
    return (
        facts,
        f"{output}: {steps} steps on {len(points)} points of {space.name}, in {seconds:.0f} s",
    )


def sample(arguments: Namespace) -> Report:
    device, n, start = _device(arguments.device), arguments.n, time.perf_counter()
    _require_distinct(arguments.model, arguments.output, arguments.plot)
    flow = liefm.load(arguments.model, device=device)
    writing.require_room(arguments.output, flow.space, n)
    if arguments.plot:
        liefm.plot.require_plottable(flow.space, arguments.plot)
    sampler = Sampler(
        flow, n, Conditions(), arguments.steps, None, arguments.seed, arguments.precision
    )
    chunks = distributed.gathered(sampler.draw, n, 8 * sampler.tile, device)
    if distributed.join(device)[0]:
        for _ in chunks:
            pass
        return None
    kept: list[Tensor] = []

    def watched() -> Iterator[Tensor]:
        with tqdm(desc="sample", total=n, unit_scale=True, disable=None, leave=False) as bar:
            done = 0
            for chunk in chunks:
                if arguments.plot and done < _PLOTTED:
                    kept.append(chunk)
                done += len(chunk)
                bar.update(len(chunk))
                yield chunk

    writing.write(arguments.output, flow.space, watched(), n)
    if arguments.plot:
        liefm.plot.samples(
            flow.space, torch.cat(kept), arguments.plot, f"Samples of {arguments.model.name}"
        )
    seconds = time.perf_counter() - start
    facts = {"output": str(arguments.output), "samples": n, "seconds": seconds}
    return facts, f"{arguments.output}: {n} points of {flow.space.name}, in {seconds:.1f} s"


def score(arguments: Namespace) -> Report:
    flow = liefm.load(arguments.model, device=_device(arguments.device))
    require_density("score", flow)
    points = liefm.data.read(arguments.data, flow.space, arguments.columns, flow.like.dtype)
    chunks = tqdm(points.split(4096), desc="score", disable=None, leave=False)
    nll = -torch.cat([flow.log_prob(chunk, steps=arguments.steps) for chunk in chunks]).double()
    error = float(nll.std()) / math.sqrt(len(nll)) if len(nll) > 1 else None
    facts = {"nll": float(nll.mean()), "standard_error": error, "points": len(nll)}
    spread = "" if error is None else f" ± {error:.4f}"
    return (
        facts,
        f"NLL {nll.mean():.4f}{spread} nats (mean and standard error over {len(nll)} points)",
    )


def reflow(arguments: Namespace) -> Report:
    _require_distinct(arguments.model, arguments.output)
    require_writable(arguments.output)
    teacher = liefm.load(arguments.model, device=_device(arguments.device))
    student = liefm.reflow(
        teacher, seed=arguments.seed, distill=arguments.distill, **_steps(arguments)
    )
    if distributed.join(teacher.like.device)[0]:
        return None
    student.save(arguments.output)
    before, after = liefm.straightness(teacher), liefm.straightness(student)
    facts = {"model": str(arguments.output), "straightness_before": before, "straightness": after}
    return facts, f"{arguments.output}: straightness {after:.4f}, from {before:.4f} (0 is straight)"


def reproduce(arguments: Namespace) -> Report:
    from liefm.paper import reproduce as paper

    device = _device(arguments.device)
    results = paper.reproduce(
        arguments.out, arguments.quick, arguments.steps, arguments.seed, device
    )
    facts = {"out": str(arguments.out), "results": [asdict(result) for result in results]}
    return facts, f"{paper.table(results)}\n\nThe figures and this table are in {arguments.out}"


def info(arguments: Namespace) -> Report:
    device = _device(arguments.device)
    compiled = backend.current() in backend.instruction_sets()
    triton = next((d.version for d in metadata.distributions(name="triton")), "not installed")
    facts = {
        "liefm": liefm.__version__,
        "python": platform.python_version(),
        "torch": torch.__version__,
        "triton": triton,
        "back_end": backend.current()
        if not compiled
        else {"cpu": "C++", "cuda": "triton"}.get(device.type, "torch"),
        "instruction_set": backend.current() if compiled else "none",
        "instruction_sets_supported": ", ".join(backend.instruction_sets()),
        "threads": torch.get_num_threads(),
        "gpus": ", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count())))
        or "none",
    }
    return facts, "\n".join(f"{key.replace('_', ' ')}: {value}" for key, value in facts.items())
