"""Which operands an op takes. They are checked once, where they enter, and not by each formula."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

from liefm.formulas.family import Family, Formula

# Rounded and drifted input is welcome, bfloat16 too. Input further than this from its group or
# space is a mistake, and would give a plausible wrong answer.
ROUGHLY = 0.05


class Checked(Family):
    """A family whose ops give NaN for an operand off the group or space, and for an overflow."""

    def check_operand(self, kind: str, value: Any) -> None:
        """Requires what every operand of this kind must satisfy."""

    def check_result(self, kind: str, value: Any) -> None:
        """Requires that a result of this kind has not overflowed, if it can."""

    def formulas(self) -> dict[str, Formula]:
        return {
            name: formula if formula.is_mask else replace(formula, function=self._checked(formula))
            for name, formula in super().formulas().items()
        }

    def _checked(self, formula: Formula) -> Callable[..., Any]:
        @wraps(formula.function)
        def function(*operands: Any) -> Any:
            for kind, operand in zip(formula.takes, operands, strict=True):
                self.check_operand(kind, operand)
            result = formula.function(*operands)
            results = result if len(formula.gives) > 1 else [result]
            for kind, value in zip(formula.gives, results, strict=True):
                self.check_result(kind, value)
            return result

        return function
