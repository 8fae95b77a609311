"""The optimisation loop behind `fit` and `reflow`: averaged weights, validation and resumption."""

import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from tqdm.auto import tqdm

from liefm.flows import distributed
from liefm.flows.field import VectorField
from liefm.flows.randomness import seeded

_CHECKS = 40  # validations in a run
_DECAY = 0.7  # the share of the run over which the learning rate falls to 0
_FUSED_ON = ("cpu", "cuda")
_LARGEST_GRADIENT = 10.0
_AHEAD = 100  # steps that a GPU is given before the host waits for their losses
_AVERAGE = 30  # the averaged weights remember about the last 1/30 of the steps so far


@dataclass
class History:
    """What `fit` returns, and `plot.losses` draws.

    Attributes:
        losses: The training loss of each step.
        validation: The step and the validation loss of each check.
        best_step: The step whose averaged weights the flow keeps, or 0 if there was no check.
        stopped_early: Whether the run ended before its last step.
    """

    losses: list[float] = field(default_factory=list)
    validation: list[tuple[int, float]] = field(default_factory=list)
    best_step: int = 0
    stopped_early: bool = False


class _Objective(nn.Module):
    def __init__(self, flow: VectorField, loss: Callable[[], Tensor]) -> None:
        super().__init__()
        self.flow, self.loss = flow, loss

    def forward(self) -> Tensor:
        return self.loss()


@contextmanager
def _training(flow: nn.Module) -> Iterator[None]:
    """Training mode, but for what the user froze: a module in `eval()` inside a flow that is
    training or, where the whole flow is in `eval()`, one whose parameters need no gradient."""
    modes = {module: module.training for module in flow.modules()}
    for module in () if flow.training else modes:
        weights = list(module.parameters())
        module.training |= not weights or any(weight.requires_grad for weight in weights)
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


@contextmanager
def _deferred_interrupt() -> Iterator[list[int]]:
    """Notes Ctrl-C in the list that it yields, so that a step is never left half done."""
    pressed: list[int] = []
    main = threading.current_thread() is threading.main_thread()
    if not main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield pressed
        return

    def note(number: int, frame: object) -> None:
        if pressed:
            raise KeyboardInterrupt
        pressed.append(number)

    signal.signal(signal.SIGINT, note)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


class Run:
    """Minimises `loss()`. Step k's randomness depends on the seed, the rank and k alone.

    `validate()` gives one loss for each held-out point. The flow ends with the latest averaged
    weights that were not clearly worse on them than an earlier set.
    """

    def __init__(
        self,
        flow: VectorField,
        loss: Callable[[], Tensor],
        steps: int,
        rate: float,
        seed: int,
        validate: Callable[[], Tensor] | None = None,
        patience: int | None = None,
        weight_decay: float = 0.0,
    ) -> None:
        self.flow, self.steps, self.rate, self.seed = flow, steps, rate, seed
        self.validate, self.patience, self.device = validate, patience, flow.placement.device
        self.weights: list[Tensor] = [p for p in flow.parameters() if p.requires_grad]
        if not self.weights:
            raise ValueError("fit: the model has no parameters to train")
        self.rank, self.world = distributed.join(self.device)
        self.objective: Callable[[], Tensor] = _Objective(flow, loss)
        if self.world > 1:
            self.objective = nn.parallel.DistributedDataParallel(self.objective)
        fused = self.device.type in _FUSED_ON or None
        self.optimiser: Any = torch.optim.AdamW(
            self.weights, rate, (0.9, 0.99), weight_decay=weight_decay, fused=fused
        )
        # A GPU is left to run ahead. Its fused optimiser stands still from a bad step on.
        self.runs_ahead = bool(fused) and self.device.type != "cpu"
        self._unread: list[Tensor] = []  # for each step, its loss and whether all was finite
        self._sound = torch.ones((), dtype=torch.bool, device=self.device)
        self.average, self.best = ([p.detach().clone() for p in self.weights] for _ in range(2))
        self.best_scores = torch.empty(0)
        self.history = History()

    @property
    def step(self) -> int:
        return len(self.history.losses) + len(self._unread)

    def _advance(self) -> None:
        step = self.step
        with seeded(self.device, self.seed, self.rank, step), torch.enable_grad():
            loss = self.objective()
            self.optimiser.zero_grad()
            loss.backward()
        gradients = [weight.grad for weight in self.weights if weight.grad is not None]
        norm = nn.utils.get_total_norm(gradients, foreach=self.optimiser.defaults["fused"])
        # Other ranks have other losses, but all have this gradient.
        finite = (norm if self.world > 1 else norm + loss.detach()).isfinite()
        self._sound = self._sound & finite.to(self.device)
        self._unread.append(torch.stack([loss.detach(), self._sound.to(loss.dtype)]))
        if self.runs_ahead:  # these are the attributes through which GradScaler does the same
            self.optimiser.grad_scale = (norm.float() / _LARGEST_GRADIENT).clamp(min=1.0)
            self.optimiser.found_inf = (~self._sound).float()
        else:
            self._read_losses()
            if norm > _LARGEST_GRADIENT:
                nn.utils.clip_grads_with_norm_(self.weights, _LARGEST_GRADIENT, norm)
        warm = min(1.0, (step + 1) / min(200, 1 + self.steps / 20))
        for group in self.optimiser.param_groups:
            group["lr"] = self.rate * warm * min(1.0, (1 - step / self.steps) / _DECAY)
        self.optimiser.step()
        with torch.no_grad():
            torch._foreach_lerp_(self.average, self.weights, min(1.0, _AVERAGE / (step + 1)))

    def _read_losses(self) -> None:
        """Waits for the steps so far, and brings the history up to date."""
        unread, self._unread = self._unread, []
        for loss, sound in torch.stack(unread).cpu().tolist() if unread else ():
            if not sound:
                raise FloatingPointError(
                    f"fit: the loss or its gradient was not finite at step {self.step}. The flow "
                    "keeps its last good weights; try a lower learning rate"
                )
            self.history.losses.append(loss)

    @torch.no_grad()
    def _set(self, values: list[Tensor]) -> None:
        torch._foreach_copy_(self.weights, values)

    @torch.no_grad()
    def _check(self) -> None:
        if self.validate:
            current = [p.clone() for p in self.weights]
            self._set(self.average)
            with self.flow.evaluating(), seeded(self.device, self.seed, -1):
                scores = self.validate()
            self._set(current)
            if self.world > 1:  # every rank must reach the same verdict
                dist.broadcast(scores, 0)
            scores = scores.cpu().double()
            self.history.validation.append((self.step, float(scores.mean())))
            if not scores.isfinite().all():
                return
            if len(self.best_scores):
                worse = scores - self.best_scores
                if worse.mean() > 2 * worse.std().nan_to_num() / math.sqrt(len(worse)):
                    waited = self.step - self.history.best_step
                    self.history.stopped_early = waited >= (self.patience or self.steps)
                    return
            if not len(self.best_scores) or scores.mean() < self.best_scores.mean():
                self.best_scores = scores
        torch._foreach_copy_(self.best, self.average)
        self.history.best_step = self.step

    def _any_rank(self, wish: bool) -> bool:
        if self.world == 1:
            return wish
        votes = torch.tensor(int(wish), device=self.device)
        dist.all_reduce(votes)
        return bool(votes)

    def run(
        self,
        label: str,
        progress: bool | None,
        save: Callable[[bool], None] | None = None,
        callback: Callable[[History], object] | None = None,
    ) -> History:
        """`save(urgent)` may write a checkpoint. It is called between steps, on rank 0.

        `callback(history)` follows each step on every rank, and stops the run by returning True.
        """
        hidden = True if self.rank else None if progress is None else not progress
        bar = tqdm(desc=label, total=self.steps, initial=self.step, disable=hidden, leave=False)
        interval = max(_AHEAD if self.runs_ahead else 50, self.steps // _CHECKS)
        try:
            with bar, _training(self.flow), _deferred_interrupt() as pressed:
                while self.step < self.steps and not self.history.stopped_early:
                    self._advance()
                    due = self.step % interval == 0 or self.step == self.steps
                    if due or callback or pressed or len(self._unread) == _AHEAD:
                        self._read_losses()
                    if due:
                        self._check()
                        bar.set_postfix(
                            loss=f"{sum(self.history.losses[-50:]) / min(50, self.step):.4f}"
                        )
                    bar.update()
                    if callback and self._any_rank(callback(self.history) is True):
                        self._check()
                        self.history.stopped_early = True
                    if save and not self.rank:
                        save(bool(pressed))
                    if pressed:
                        raise KeyboardInterrupt
        finally:
            self._set(self.best if self.history.best_step else self.average)
            self.optimiser.zero_grad()
        return self.history

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Everything, besides the flow itself, that the rest of the run depends on."""
        self._read_losses()
        tensors = {
            "best_scores": self.best_scores,
            "losses": torch.tensor(self.history.losses, dtype=torch.float64),
        }
        for i, weight in enumerate(self.weights):
            entries = {
                "average": self.average[i],
                "best": self.best[i],
                **self.optimiser.state[weight],
            }
            tensors |= {f"{i}.{name}": value for name, value in entries.items()}
        return tensors, {k: v for k, v in vars(self.history).items() if k != "losses"}

    def restore(self, tensors: dict[str, Tensor], notes: dict[str, Any]) -> None:
        self.best_scores = tensors.pop("best_scores")
        self.history = History(tensors.pop("losses").tolist(), **notes)
        self.history.validation = [(step, loss) for step, loss in self.history.validation]
        for key, value in tensors.items():
            index, name = key.split(".")
            i, value = int(index), value.to(self.device)
            if name in ("average", "best"):
                getattr(self, name)[i] = value
            else:
                self.optimiser.state[self.weights[i]][name] = value
