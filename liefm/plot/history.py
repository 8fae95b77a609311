"""The loss curves of a training run."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from liefm.flows.train.loop import History
from liefm.plot.panels import DATA_INK, INK

_POINTS = 80  # of the training curve


@dataclass(frozen=True)
class Losses:
    history: History
    inches = (5.2, 3.4)

    def draw(self, ax: Axes, exact: None) -> None:
        history = self.history
        # One batch's loss is mostly noise, so the curve joins the means of runs of steps.
        rows = np.array(list(enumerate(history.losses, 1)))
        runs = np.array_split(rows, min(len(rows), _POINTS))
        steps, means = np.array([run.mean(0) for run in runs]).T
        ax.plot(steps, means, "." * (len(runs) == 1) + "-", color=INK, lw=1.2, label="training")
        shown = means
        if history.validation:
            checks, scores = np.array(history.validation).T
            ax.plot(checks, scores, ".-", color=DATA_INK, linewidth=1.2, label="validation")
            shown = np.r_[means, scores]
        if history.best_step:
            ax.axvline(history.best_step, color="0.4", lw=0.8, ls=":", label="weights kept")
        shown = shown[np.isfinite(shown)]
        if len(shown) and 0 < 20 * shown.min() < shown.max():
            ax.set_yscale("log")
        ax.set(xlabel="step", ylabel="loss", xlim=(0, None))
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        ax.spines[["top", "right"]].set_visible(False)
        ax.legend(fontsize="small", frameon=False)
