"""The limits beyond which a cell can't be a measurement, such as a code of -999 or a slip of the decimal point.

They rest on quantiles of a column's distinct values, so a code counts once however many rows have it. Each tail is
carried on as in Tukey's g distribution (Hoaglin, 1985), so a skewed column gets room to match.
N counts rows and R columns.
"""

import numpy as np
from scipy.special import ndtr

from mvdgp_tf.data.privacy.microaggregation import CLUSTER_ROWS
from mvdgp_tf.data.scaling import varies
from mvdgp_tf.data.schema.categories import FEWEST_HOLDERS

_FEWEST_VALUES = 20  # from which tails can be measured
_STEP = 0.82  # in normal scores: two of them reach the 95th percentile
_STEPS = 8
_LEAST_GROWTH = 1.2  # from step to step; it puts the fences of a normal column at 13 standard deviations
_MOST_GROWTH = 100.0
_EXTREME_RANK = 3  # so many distinct values far out are a kind of row, and no slip
_ROOM_BEYOND_EXTREME = 5.0
_COMMON_SHARE = 0.05  # a value that so many rows have is ordinary, as the 0 of "no garage" is
_ROOM_AROUND_LEVELS = 20.0  # times their range
_FEW_COLUMNS = 10
_MOST_WIDENING = 8.0


def find_fences(raw: np.ndarray) -> np.ndarray:
    """Place each column's fences.

    :param raw: the training rows, [N, R], with NaN for the gaps.
    :return: [3, R], as `Screen.fences`. A column with few values has none, unless those are levels that all recur.
    """
    ordered = np.sort(raw, 0)  # the gaps come last
    known = np.sum(~np.isnan(raw), 0)
    is_first = np.r_[np.ones((1, raw.shape[1]), bool), np.diff(ordered, axis=0) > 0] & ~np.isnan(ordered)
    counts = is_first.sum(0)
    lowest = ordered[0]
    highest = _at(ordered, known - 1)
    centre = np.nan_to_num(_at(ordered, known // 2))

    reach = np.full((2, raw.shape[1]), np.inf)
    rich = np.flatnonzero(counts >= _FEWEST_VALUES)
    if len(rich):
        distinct = np.sort(np.where(is_first[:, rich], ordered[:, rich], np.nan), 0)
        common = np.maximum(np.ceil(_COMMON_SHARE * known[rich]).astype(int), CLUSTER_ROWS)
        ordinary_ends = (_at(ordered[:, rich], common - 1), _at(ordered[:, rich], known[rich] - common))
        for side, sign in enumerate((-1, 1)):
            fence = _tail_end(distinct, counts[rich], sign)
            room = _ROOM_BEYOND_EXTREME * sign * (ordinary_ends[side] - centre[rich])
            reach[side, rich] = np.maximum(sign * (fence - centre[rich]), room)
        # A common value at one end is the centre itself, and must have room on its outer side too.
        reach[:, rich] = np.maximum(reach[:, rich], ordinary_ends[1] - ordinary_ends[0])

    # If every value comes up again and again, an unseen one is unlikely (Good, 1953).
    ahead = np.r_[ordered, np.full((FEWEST_HOLDERS - 1, raw.shape[1]), np.nan)][FEWEST_HOLDERS - 1 :]
    has_levels = (counts < _FEWEST_VALUES) & ~(is_first & (ahead != ordered)).any(0)
    reach[:, has_levels] = _ROOM_AROUND_LEVELS * (highest - lowest)[has_levels]

    # Among many columns some true value will lie far out, and one cell matters less.
    reach *= np.clip(np.sqrt(raw.shape[1] / _FEW_COLUMNS), 1.0, _MOST_WIDENING)
    is_fenced = varies(np.nan_to_num(lowest), np.nan_to_num(highest)) & (reach > 0)
    return np.vstack([centre, np.divide(1.0, reach, out=np.zeros_like(reach), where=is_fenced)])


def _tail_end(distinct: np.ndarray, counts: np.ndarray, sign: int) -> np.ndarray:
    """[R]: the lower fence or the upper, from each column's distinct values in ascending order."""

    def from_the_end(ranks: np.ndarray) -> np.ndarray:
        ranks = np.maximum(ranks, _EXTREME_RANK - 1)
        return _at(distinct, ranks if sign < 0 else counts - 1 - ranks)

    median, inner, outer = (from_the_end((ndtr(-steps * _STEP) * counts).astype(int)) for steps in range(3))
    first_step = np.abs(inner - median)
    growth = np.abs(outer - inner) / first_step
    # Few rows measure a tail badly, so none is taken to be lighter than the view's usual one.
    growth = np.clip(growth, max(np.median(growth), _LEAST_GROWTH), _MOST_GROWTH)
    carried_on = first_step * (growth**_STEPS - 1) / (growth - 1)
    extreme = np.abs(from_the_end(np.zeros_like(counts)) - median)
    return median + sign * np.maximum(carried_on, _ROOM_BEYOND_EXTREME * extreme)


def _at(ordered: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    return np.take_along_axis(ordered, np.clip(ranks, 0, len(ordered) - 1)[None], 0)[0]
