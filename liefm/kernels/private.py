"""Every private name of torch that the ops use. Any of them may be None.

A torch that lacks some gives one warning, and the ops then take a slower, public route.
"""

import warnings
from functools import reduce
from typing import Any

import torch

_missing: list[str] = []


def _find(path: str) -> Any:
    try:
        return reduce(getattr, path.split("."), torch)
    except AttributeError:
        _missing.append(f"torch.{path}")
        return None


def find_all(*paths: str) -> list[Any]:
    """What each dotted path below `torch` names, or None. One warning lists all that are missing."""
    found = [_find(path) for path in paths]
    if _missing:
        warnings.warn(
            f"torch {torch.__version__} has no {', '.join(_missing)}, so liefm takes a slower "
            "route to the same results. A newer liefm may mend this.",
            RuntimeWarning,
            stacklevel=2,
        )
        _missing.clear()
    return found


empty_strided_cpu = _find("_C._dynamo.guards._empty_strided_cpu")
empty_strided_gpu = _find("_C._dynamo.guards._empty_strided_cuda")
current_gpu = _find("_C._cuda_getDevice") if torch.version.cuda else None
storage_users = _find("_C._storage_Use_Count")
below_autograd = _find("_C._AutoDispatchBelowAutograd")
allow_function_in_transforms = _find("_functorch.utils.enable_single_level_autograd_function")
function_of_one_level = _find("autograd.function._SingleLevelFunction")
forward_mode_enabled = _find("_C._is_fwd_grad_enabled")
enable_forward_mode = _find("autograd.forward_ad._set_fwd_grad_enabled")
remove_batch_dim, add_batch_dim = _find("_remove_batch_dim"), _find("_add_batch_dim")

# What tells whether anything is watching a call: functions, and variables with their resting values.
questions = tuple(
    _find(f"_C.{name}") or (lambda: True)
    for name in (
        "_are_functorch_transforms_active",
        "_len_torch_dispatch_stack",
        "_is_torch_function_mode_enabled",
        "_is_tracing",
    )
)
_SWITCHES = (("forward_ad", "_current_level", -1), ("profiler", "_is_profiler_enabled", False))
switches = tuple(
    (getattr(torch.autograd, module), name, resting)
    for module, name, resting in _SWITCHES
    if _find(f"autograd.{module}.{name}") is not None
)
_blind = len(switches) < len(_SWITCHES)
if _blind:
    questions = (lambda: True, *questions)

# Whether the operators can put their own derivatives in autograd's graph.
can_record = function_of_one_level is not None and all(
    (below_autograd, allow_function_in_transforms, forward_mode_enabled, enable_forward_mode)
)


def transforming() -> bool:
    """True if `torch.func` or forward mode may be at work."""
    return bool(questions[0]()) or torch.autograd.forward_ad._current_level >= 0


def tracing() -> bool:
    """True if a dispatch mode, such as that of `liefm.fuse`, or `torch.jit` may be recording."""
    return bool(questions[-3]() or questions[-1]())


find_all()  # the one warning for the names above
