"""The default flow on the paper's two checkerboards, and distilled to one and two evaluations.

python bench/boards.py [--boards NAME ...] [--distill K ...] [--keep FOLDER]
"""

import argparse
import time
from pathlib import Path

from quality import soundness, trained

import liefm
from liefm.paper.boards import BOARDS

STEPS = 4000  # about a minute on one thread


def report(name, board, flow, row, folder):
    share, variation = board.score(flow.sample(50_000, seed=1))
    row = {"in cells, %": 100 * share, "total variation": variation} | row
    print(f"{name}: " + ", ".join(f"{key} {value:.4g}" for key, value in row.items()), flush=True)
    if folder:
        flow.save(folder / f"{name}.safetensors")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--boards", nargs="+", choices=BOARDS, default=BOARDS)
    parser.add_argument("--distill", nargs="*", type=int, default=[1, 2])
    parser.add_argument("--keep", type=Path, help="a folder to save the flows in")
    options = parser.parse_args()
    for name in options.boards:
        board = BOARDS[name]
        teacher, row = trained(board.space, board.sample(1_000_000), 0, steps=STEPS)
        row["test NLL"] = -teacher.log_prob(board.sample(1000, seed=1)).mean().item()
        report(name, board, teacher, row | soundness(teacher, 1000), options.keep)
        for count in options.distill:
            start, student = time.process_time(), liefm.reflow(teacher, distill=count)
            row = {"CPU s": time.process_time() - start}
            report(f"{name}_{count}", board, student, row, options.keep)
