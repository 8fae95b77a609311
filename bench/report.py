"""Turns the benchmark's JSON into tables sorted by worst ratio, and a plot.

python bench/report.py RESULTS.json FOLDER [--print]
"""

import json
import sys
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

KEYS = ["op", "backward", "dtype", "layout", "size"]
OURS = ("liefm", "liefm-avx2", "liefm-1-thread", "copy")
NEAR_FLOOR = 1.3
LABELS = {"torch": "matrix_exp", "copy": "copy floor"}


def load(path):
    report = json.loads(Path(path).read_text())
    rows = [
        b["extra_info"] | {"seconds": b["stats"]["median"] / b["extra_info"]["calls"]}
        for b in report["benchmarks"]
    ]
    return pd.DataFrame(rows), report["machine_info"]


def cpu_target(size, backward):
    forward, both = (
        (4, 2) if size <= 64 else (5, 3) if size <= 4096 else (10, 10) if size < 10**6 else (8, 8)
    )
    return both if backward else forward


def op_rows(frame, gpu):
    """One row a case. `score` is 1 or more where the target is met."""
    times = frame.dropna(subset="op").pivot(index=KEYS, columns="contender", values="seconds")
    rows = []
    for key, row in times.iterrows():
        case, rivals = (
            dict(zip(KEYS, key, strict=True)),
            row.drop(list(OURS), errors="ignore").dropna(),
        )
        ratio_to_any = rivals.min() / row["liefm"]
        if case["size"] <= 64:  # that target is against PyTorch peers
            rivals = rivals.drop(["jaxlie", "scipy"], errors="ignore")
        best = rivals.min() if len(rivals) else float("nan")
        ratio, floor = best / row["liefm"], row["liefm"] / row["copy"]
        target = cpu_target(case["size"], case["backward"]) / (2 if case["dtype"] == "f64" else 1)
        score = max(NEAR_FLOOR / floor, ratio / target)
        avx2 = row.get("liefm-avx2", float("nan"))
        if gpu:
            score = 20e-6 / row["liefm"] if case["size"] <= 64 else 1 / floor / 0.85
        rows.append(
            case
            | {
                "size": int(case["size"]),
                "us": row["liefm"] * 1e6,
                "peer": rivals.idxmin() if len(rivals) else "",
            }
            | {"ratio": ratio, "of_floor": floor, "score": score, "avx2_ratio": best / avx2}
            | {"avx2_score": max(NEAR_FLOOR * row["copy"] / avx2, 2 * best / avx2 / target)}
            | {"ratio_to_any": ratio_to_any}
            | {"two_threads": row.get("liefm-1-thread", float("nan")) / row["liefm"]}
        )
    return pd.DataFrame(rows).sort_values("score")


def summary(rows):
    return (
        rows.groupby(["dtype", "layout", "size", "backward"])
        .agg(
            rows=("score", "size"),
            met=("score", lambda s: int((s >= 1).sum())),
            lost=("ratio", lambda s: int((s < 1).sum())),
            median_us=("us", "median"),
            worst_ratio=("ratio", "min"),
            median_ratio=("ratio", "median"),
            median_of_floor=("of_floor", "median"),
            avx2_met=("avx2_score", lambda s: int((s >= 1).sum())),
            two_threads=("two_threads", "median"),
        )
        .reset_index()
    )


def workload_rows(frame):
    """One row a case. The goal is 5 times the fastest peer (2 at one element), or near the floor."""
    keys = ["workload", "size", "backward"]
    times = frame.dropna(subset="workload").pivot(index=keys, columns="contender", values="seconds")
    ours = times.filter(like="liefm")
    rivals = times.drop(columns=["copy", *ours])
    rows = (times.drop(columns="copy") * 1e3).add_suffix("_ms")
    rows["ratio"] = rivals.min(axis=1) / ours.min(axis=1)
    rows["of_floor"] = ours.min(axis=1) / times["copy"]
    rows = rows.reset_index().astype({"size": int})
    goal = rows["size"].map(lambda size: 2 if size == 1 else 5)
    return rows.assign(met=(rows.ratio >= goal) | (rows.of_floor <= NEAR_FLOOR))


def markdown(frame):
    def cell(x):
        return (
            ("" if pd.isna(x) else f"{x:,.0f}" if x >= 100 else f"{x:.3g}")
            if isinstance(x, float)
            else str(x)
        )

    lines = [
        frame.columns,
        ["---"] * frame.shape[1],
        *(map(cell, row) for row in frame.itertuples(index=False)),
    ]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines) + "\n"


def plot(frame, path):
    figure = Figure(figsize=(11, 7), layout="constrained")
    plain = frame[(frame.dtype == "f32") & (frame.layout == "contiguous")]
    names = sorted(set(plain.contender) - {"liefm-1-thread", "liefm-avx2"})
    libraries = sorted({name.partition("-")[0] for name in names})
    panels = [(op, backward) for backward in (False, True) for op in ("so3.exp", "so3.log")]
    lines = {}
    for axes, (op, backward) in zip(
        figure.subplots(2, 2, sharex=True, sharey=True).flat, panels, strict=True
    ):
        for name, rows in plain[(plain.op == op) & (plain.backward == backward)].groupby(
            "contender"
        ):
            if name in names:
                library, rows = name.partition("-")[0], rows.sort_values("size")
                colour = {"liefm": "black", "copy": "silver"}.get(
                    library, f"C{libraries.index(library)}"
                )
                style = {
                    "color": colour,
                    "lw": 3 if name == "liefm" else 1.3,
                    "ls": "--" if "-" in name else "-",
                }
                (lines[name],) = axes.loglog(
                    rows["size"], rows["size"] / rows.seconds, marker=".", **style
                )
        axes.set_title(f"{op}, {'forward and backward' if backward else 'forward'}")
        axes.grid(alpha=0.3)
    figure.supxlabel("elements in a call (float32)")
    figure.supylabel("elements a second")
    figure.legend(
        lines.values(),
        [LABELS.get(n, n).replace("by_entry", "by hand").replace("-", ", ") for n in lines],
        loc="outside right center",
    )
    figure.savefig(path, dpi=110)


def main(results, folder):
    frame, machine = load(results)
    sections = [f"# Benchmark\n\n{machine['cpu'].get('brand_raw')}, {machine['liefm']}\n"]
    if "workload" in frame:
        rows = workload_rows(frame)
        rows.to_csv(folder / "workloads.csv", index=False, float_format="%.3g")
        sections += ["## Workloads", markdown(rows)]
    if "op" in frame:
        rows = op_rows(frame, "cuda" in machine["liefm"]["device"])
        rows.to_csv(folder / "ops.csv", index=False, float_format="%.3g")
        plot(frame, folder / "throughput.png")
        sections += ["## Ops", markdown(summary(rows)), "## Ops, worst first", markdown(rows)]
    for job, rows in frame.dropna(subset="job").groupby("job") if "job" in frame else ():
        table = rows.pivot(index="setting", columns="contender", values="seconds").reindex(
            rows.setting.unique()
        )
        table["peer"] = table.get("peer", float("nan"))  # it may not be installed
        speedups = table.drop(columns="peer").rdiv(table["peer"], axis=0)
        sections += [
            f"## {job}: times as fast as the peer",
            markdown(speedups.assign(peer_ms=table["peer"] * 1e3).reset_index()),
        ]
    (folder / "report.md").write_text("\n".join(sections))
    print("\n".join(sections) if "--print" in sys.argv else f"Report: {folder / 'report.md'}")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
