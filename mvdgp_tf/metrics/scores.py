"""What a score is called, how it is shown, and what it means."""

from typing import NamedTuple

import numpy as np

NOT_NEGATIVE = (0.0, np.inf)
"""The bounds of an error."""

_LARGEST_IN_FULL = 1e12  # longer numbers are easier to read with an exponent


class Score(NamedTuple):
    """One entry of an outcome's `score_table`."""

    words: str
    meaning: str
    higher_is_better: bool
    bounds: tuple[float, float] = (0.0, 1.0)
    is_percent: bool = False

    @property
    def title(self) -> str:
        """The words, with a capital."""
        return self.words[0].upper() + self.words[1:]

    def show(self, value: float) -> str:
        """Format a value of this score.

        :param value: which may be NaN.
        :return: a percentage, or at least three digits.
        """
        if not np.isfinite(value):
            return "n/a"
        if self.is_percent:
            return f"{value:.1%}"
        return f"{value:,.0f}" if 100 <= abs(value) < _LARGEST_IN_FULL else f"{value:#.3g}"


LOG_DENSITY = Score("log density", "in nats per row; higher is better", True, (-np.inf, np.inf))
