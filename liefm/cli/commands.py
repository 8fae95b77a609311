"""One function a command. Each returns its result as facts and as text, on the first process."""

import math
import os
import platform
import time
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

import liefm
from liefm.cli import context
from liefm.cli.messages import printable
from liefm.data import Dataset, Layout
from liefm.data.writing import Output
from liefm.files import claiming
from liefm.flows import distributed
from liefm.flows.conditions import Conditions
from liefm.flows.density.likelihood import require_density
from liefm.flows.sample.sampler import Sampler
from liefm.geometry import Space
from liefm.kernels import backend

Report = tuple[dict[str, Any], str] | None
_PLOTTED = 1_000_000
_SCORED = 4096  # points between updates of the progress bar
_PAIRS, _PATHS = 100_000, 2048  # that reflow trains on and measures, over all contexts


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
    given = [os.path.realpath(path) for path in paths if path]
    for path in given:
        if given.count(path) > 1:
            raise ValueError(f"{path} is named twice, and would be overwritten")


@contextmanager
def _claimed(device: torch.device, *outputs: Path | None) -> Iterator[bool]:
    """Reserves the outputs, and says whether this is the process that writes them."""
    writes = distributed.join(device)[0] == 0
    with ExitStack() as claims:
        for path in filter(None, outputs if writes else ()):
            claims.enter_context(claiming(path))
        yield writes


def _require_picture(path: Path, space: Space | None = None) -> None:
    from liefm.plot.pictures import require_picture  # Matplotlib takes a while to import

    require_picture(path, space)


def _steps(arguments: Namespace) -> dict[str, Any]:
    return {} if arguments.steps is None else {"steps": arguments.steps}


def _read(
    arguments: Namespace, space: Space | str, columns: str | list[str], layout: Layout | None = None
) -> Dataset:
    return liefm.data.read_dataset(
        arguments.data,
        space,
        arguments.columns,
        torch.float64,
        context=columns,
        angles=arguments.angles,
        euler=arguments.euler,
        skip_bad_rows=arguments.skip_bad_rows,
        layout=layout,
    )


def _account(data: Dataset) -> dict[str, Any]:
    return {
        "points": len(data.points),
        "read": data.summary,
        "context": list(data.context_names),
        "rows_without_coordinates": data.rows_without_coordinates,
        "bad_rows": data.bad_rows,
    }


def fit(arguments: Namespace) -> Report:
    device, output, start = _device(arguments.device), arguments.output, time.perf_counter()
    checkpoint, picture = Path(f"{output}.checkpoint"), arguments.plot
    _require_distinct(arguments.data, output, checkpoint, picture)
    with _claimed(device, output, picture) as writes:
        if picture and writes:
            _require_picture(picture)
        data = _read(arguments, arguments.space, arguments.context or [])
        space = data.space
        if writes and not arguments.json:
            print(printable(f"{arguments.data}: read {data.summary}"), flush=True)
        flow = liefm.Flow(space, arguments.method, context=len(data.context_names)).to(device)
        if data.context_names:
            flow.notes["context"] = list(data.context_names)
        if data.layout:
            flow.notes |= data.layout.to_notes()
        try:
            history = liefm.fit(
                flow,
                data.points,
                seed=arguments.seed,
                context=data.context,
                checkpoint=checkpoint,
                resume=arguments.resume,
                **_steps(arguments),
            )
        except KeyboardInterrupt:
            saved = f"The run is saved in {checkpoint}: add --resume to continue it."
            raise KeyboardInterrupt(saved if checkpoint.exists() else "") from None
        if not writes:
            return None
        flow.save(output)
        checkpoint.unlink(missing_ok=True)
        if picture:
            liefm.plot.losses(history, picture, f"Training of {printable(output.name)}")
    steps, seconds = len(history.losses), time.perf_counter() - start
    facts = {"model": str(output), "method": flow.method, "steps": steps, "seconds": seconds}
    return (
        facts | _account(data),
        f"{output}: {steps} steps on {len(data.points)} points of {space.name}, in {seconds:.0f} s",
    )


def _watched(chunks: Iterable[Tensor], total: int, kept: list[Tensor] | None) -> Iterator[Tensor]:
    """Shows progress, and adds the first chunks to `kept`."""
    with tqdm(desc="sample", total=total, unit_scale=True, disable=None, leave=False) as bar:
        done = 0
        for chunk in chunks:
            if kept is not None and done < _PLOTTED:
                kept.append(chunk)
            done += len(chunk)
            bar.update(len(chunk))
            yield chunk


def sample(arguments: Namespace) -> Report:
    device, start = _device(arguments.device), time.perf_counter()
    path, picture = arguments.output, arguments.plot
    for source in (arguments.model, *map(Path, arguments.context or ())):
        _require_distinct(source, path, picture)
    with _claimed(device, path, picture) as writes:
        flow = liefm.load(arguments.model, device=device)
        given = context.values(flow, arguments.context)
        n = arguments.n * (1 if given is None else len(given))
        layout = Layout.from_notes(flow.notes)
        output = Output(path, flow.space, n, arguments.format, layout) if writes else None
        if picture and writes:
            _require_picture(picture, flow.space)
        sampler = Sampler(
            flow,
            arguments.n,
            Conditions(given),
            arguments.steps,
            None,
            arguments.seed,
            arguments.precision,
        )
        chunks = distributed.gathered(sampler.draw, n, 8 * sampler.tile, device)
        if output is None:
            for _ in chunks:
                pass
            return None
        kept: list[Tensor] = []
        columns = {} if given is None else dict(zip(context.names_of(flow), given.T, strict=True))
        output.write(_watched(chunks, n, kept if picture else None), columns)
        if picture:
            title = f"Samples of {printable(arguments.model.name)}"
            liefm.plot.samples(flow.space, torch.cat(kept), picture, title, labels=layout)
    seconds = time.perf_counter() - start
    facts = {"output": str(path), "samples": n, "seconds": seconds}
    return facts, f"{path}: {n} points of {flow.space.name}, in {seconds:.1f} s"


def score(arguments: Namespace) -> Report:
    flow = liefm.load(arguments.model, device=_device(arguments.device))
    require_density("score", flow)
    names = context.names_of(flow)
    if arguments.context and len(arguments.context.split(",")) != len(names):
        raise ValueError(f"--context must name the model's {len(names)} columns of context")
    data = _read(arguments, flow.space, arguments.context or names, Layout.from_notes(flow.notes))
    values = []
    for first in tqdm(range(0, len(data.points), _SCORED), desc="score", disable=None, leave=False):
        rows = slice(first, first + _SCORED)
        given = None if data.context is None else data.context[rows]
        values.append(flow.log_prob(data.points[rows], given, steps=arguments.steps).cpu())
    nll = -torch.cat(values).double()
    if len(bad := (~nll.isfinite()).nonzero()):
        raise FloatingPointError(
            f"the model gives no finite log-density to {len(bad)} of {len(nll)} points; "
            f"the first is point {int(bad[0]) + 1}"
        )
    error = float(nll.std()) / math.sqrt(len(nll)) if len(nll) > 1 else None
    facts = {"nll": float(nll.mean()), "standard_error": error}
    spread = "" if error is None else f" ± {error:.4f}"
    return (
        facts | _account(data),
        f"NLL {nll.mean():.4f}{spread} nats (mean and standard error over {len(nll)} points)",
    )


def reflow(arguments: Namespace) -> Report:
    device, output = _device(arguments.device), arguments.output
    for source in (arguments.model, *map(Path, arguments.context or ())):
        _require_distinct(source, output)
    with _claimed(device, output) as writes:
        teacher = liefm.load(arguments.model, device=device)
        given = context.values(teacher, arguments.context)
        shares = 1 if given is None else len(given)
        student = liefm.reflow(
            teacher,
            seed=arguments.seed,
            distill=arguments.distill,
            pairs=math.ceil(_PAIRS / shares),
            context=given,
            **_steps(arguments),
        )
        if not writes:
            return None
        paths = math.ceil(_PATHS / shares)
        before, after = (liefm.straightness(f, paths, context=given) for f in (teacher, student))
        if not math.isfinite(before + after):
            raise FloatingPointError(f"{output} was not written, as its paths are not finite")
        student.save(output)
    facts = {"model": str(output), "straightness_before": before, "straightness": after}
    return facts, f"{output}: straightness {after:.4f}, from {before:.4f} (0 is straight)"


def reproduce(arguments: Namespace) -> Report:
    from liefm.paper import dimensions, reproduce

    paper: Any = dimensions if arguments.high_dimensions else reproduce
    device = _device(arguments.device)
    arguments.out.mkdir(parents=True, exist_ok=True)
    with _claimed(device, arguments.out / paper.TABLE):
        results = paper.reproduce(
            arguments.out, arguments.quick, arguments.steps, arguments.seed, device
        )
    facts = {"out": str(arguments.out), "results": [asdict(result) for result in results]}
    return facts, f"{paper.table(results)}\n\nThis table and what was drawn are in {arguments.out}"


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
