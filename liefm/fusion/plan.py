"""A recording as an op, and that op's flat results as the function returned them."""

import hashlib
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch.utils import _pytree as pytree

from liefm.formulas.catalog import FORMULAS
from liefm.formulas.family import Formula
from liefm.formulas.scalar import Primitive, Scalar
from liefm.fusion.expansion import results_of
from liefm.fusion.jacobians import Motion, input_shape, with_jacobians
from liefm.fusion.recording import Recording
from liefm.kernels.autograd import wrap
from liefm.kernels.operands import OUTER

# By name, so that equal programs share their kernels.
_ops: dict[str, tuple[Formula, Callable[..., Any]]] = {}
_lock = threading.Lock()


def _digest(recording: Recording, *more: object) -> str:
    numbers = {node: f"%{i}" for i, node in enumerate(recording.steps)}

    def text(x: object) -> str:
        if isinstance(x, Scalar):
            return numbers[x]
        if isinstance(x, Primitive):
            return f"{x.body.__module__}.{x.name}"
        return x.name if isinstance(x, Formula) else repr(x)

    rows = [(node.op, *node.args) for node in recording.steps]
    rows += [tuple(recording.results), recording.inputs, recording.outputs, more]
    listing = "\n".join(" ".join(map(text, row)) for row in rows)
    return hashlib.sha256(listing.encode()).hexdigest()[:20]


class Plan:
    """`op` gives the outputs and then, for each, its Jacobian in each of `argnums`.

    `names` are the arguments', and `motions` says how each of `argnums` moves.
    """

    def __init__(
        self,
        recording: Recording,
        label: str,
        names: Sequence[str],
        argnums: Sequence[int],
        motions: Mapping[int, Motion],
    ) -> None:
        function = partial(with_jacobians, recording, motions, argnums)
        inputs = [input_shape(motions[i], recording.inputs[i]) for i in argnums]
        outputs = (*recording.outputs, *(y + x for y in recording.outputs for x in inputs))
        outer = [f"{OUTER} {i}" for i in range(len(recording.inputs) - len(names))]
        takes, gives = (*names, *outer), tuple(f"output {i}" for i in range(len(outputs)))
        digest = _digest(recording, label, names, argnums, motions)
        called = [node.args[0] for node in recording.steps if node.op == "call"]
        formula = Formula(
            name=f"fused_{re.sub('[^0-9A-Za-z]+', '_', label)}_{digest}",
            call=label,
            function=function if argnums else partial(results_of, recording),
            parameters=takes,
            takes=takes,
            gives=gives,
            shapes=dict(zip(takes + gives, recording.inputs + outputs, strict=True)),
            differentiable=True,
            prebuilt=False,
            known_by_name=all(x.known_by_name or FORMULAS.get(x.name) is x for x in called),
        )
        with _lock:
            if formula.name not in _ops:
                _ops[formula.name] = formula, wrap(formula)
        self.recording, (self.formula, self.op) = recording, _ops[formula.name]
        self.count = len(recording.outputs)
        self._is_lone = recording.structure.is_leaf()
        self._is_tuple = recording.structure == pytree.tree_structure((0,) * self.count)
        self._all_floats = all(dtype.is_floating_point for dtype in recording.dtypes)
        # Whether the op's result is the function's, as it stands.
        self.is_plain = self._all_floats and (self._is_tuple if self.count > 1 else self._is_lone)

    def shaped(self, leaves: tuple[Any, ...]) -> Any:
        """One thing for each output, in the function's own tuple, list or dict."""
        if self._is_lone or self._is_tuple:
            return leaves if self._is_tuple else leaves[0]
        return pytree.tree_unflatten(leaves, self.recording.structure)

    def outputs(self, results: tuple[Any, ...]) -> Any:
        """Kernels give floats alone. A bad element's NaN becomes False, or 0."""
        if not self._all_floats:
            pairs = zip(results, self.recording.dtypes, strict=True)
            results = tuple([y if d.is_floating_point else y.nan_to_num().to(d) for y, d in pairs])
        return self.shaped(results)
