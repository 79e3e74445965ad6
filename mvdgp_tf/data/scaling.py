"""The ways in which a view's columns may be scaled before its first GP layer reads them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mvdgp_tf.data.arrays import Array

_SOFTENING = 0.1  # of the mean row sum: an almost empty row stays short
_LEAST_VARIATION = 1e-6  # of the largest value; under a greater offset, rows' shares would differ by rounding errors
_ROUNDING = 64 * np.finfo(np.float64).eps  # what a long sum may lose, yet far below a unit on an offset of 1e12
_SINGLE_ROUNDING = 4 * np.finfo(np.float32).eps
_RESIDUE_UNIT = 2.0**-64  # what is left of a - a is a multiple of this, and a tiny measurement is not


class Operations(NamedTuple):
    """What a scaling needs of an array library, so that the learners and the model's layer share one formula."""

    asinh: Callable[[Array], Array]
    relu: Callable[[Array], Array]
    sqrt: Callable[[Array], Array]
    row_total: Callable[[Array], Array]
    """Gives each cell the sum of its row."""


NUMPY = Operations(
    asinh=lambda x: np.arcsinh(x, out=x),
    relu=lambda x: np.maximum(x, 0.0, out=x),
    sqrt=lambda x: np.sqrt(x, out=x),
    row_total=lambda x: x.sum(1, keepdims=True),
)


@dataclass(frozen=True)
class Scaling:
    """x = (g((raw - centre) * multiplier) - shift) * gain, after `fill` has replaced the NaN cells. Arrays are [D].

    g is the identity, unless `squash` makes it asinh(u), or `root` makes it sqrt(u / (sum(u) + softening)), where
    the centre and negative u count as 0, and the sum is over the row.
    """

    fill: np.ndarray
    centre: np.ndarray
    multiplier: np.ndarray
    shift: np.ndarray
    gain: np.ndarray
    squash: bool = False
    root: bool = False
    softening: float = 1.0

    def apply(self, raw: np.ndarray) -> np.ndarray:
        """Scale rows.

        :param raw: Their columns, [N, D], with NaN for the gaps.
        :return: The scaled columns, [N, D].
        """
        x = self.transformed(np.where(np.isnan(raw), self.fill, raw), NUMPY)
        return self.recentred(x)

    def transformed(self, x: Array, operations: Operations) -> Array:
        """Take the first step, g((x - centre) * multiplier).

        :param x: Columns without gaps, [N, D]. An array is overwritten, to spare a wide view its copies.
        :param operations: NumPy's or TensorFlow's.
        :return: [N, D].
        """
        if not self.root:
            x -= self.centre
        x *= self.multiplier
        if self.squash:
            x = operations.asinh(x)
        if self.root:
            x = operations.relu(x)
            x /= operations.row_total(x) + self.softening
            x = operations.sqrt(x)
        return x

    def recentred(self, x: Array) -> Array:
        """Take the second step, (x - shift) * gain.

        :param x: The result of the first, [N, D]. An array is overwritten.
        :return: [N, D].
        """
        x -= self.shift
        x *= self.gain
        return x

    def normalised(self, raw: np.ndarray) -> "Scaling":
        """Choose the shift and the gain that centre some rows, and give them a mean squared length of 1.

        :param raw: The training rows, [N, D].
        :return: A copy with that shift and gain.
        """
        x = replace(self, shift=np.zeros_like(self.shift), gain=np.ones_like(self.gain)).apply(raw)
        shift = x.mean(0)
        x -= shift
        std = _root_mean_square(x)
        gain = _reciprocal(std) if self.squash else np.ones_like(std)
        return replace(self, shift=shift, gain=gain * _reciprocal(np.linalg.norm(gain * std)))


def varies(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Tell which columns differ by more than rounding errors. Scaling the others would blow those errors up.

    :param low: Each column's least value, [D]; infinity if it has none.
    :param high: Each column's greatest value, [D].
    :return: A mask, [D].
    """
    ends = np.where(high > low, [low, high], 0.0)  # [2, D]
    spread = ends[1] - ends[0]
    size = np.abs(ends).max(0)
    with np.errstate(over="ignore"):
        was_single = (ends.astype(np.float32) == ends).all(0) & (ends != np.round(ends)).any(0)
    tolerance = np.where(was_single, _SINGLE_ROUNDING, _ROUNDING)
    is_residue = (size <= _ROUNDING) & (ends % _RESIDUE_UNIT == 0).all(0)
    return (spread > tolerance * size) & ~is_residue


def propose(raw: np.ndarray) -> list[Scaling]:
    """List the scalings that may suit a view.

    They are: standardised columns; one scale for all, which keeps their relative variances; tails squashed around the
    median; and for non-negative data the roots of each row's shares, plain or weighted by the columns' rarity. A column
    that never varied is scaled to 0, whatever it holds later.

    :param raw: The training rows, [N, D].
    :return: The scalings, yet to be normalised.
    """
    unknown = np.isnan(raw)
    low = np.nan_to_num(np.fmin.reduce(raw))
    high = np.nan_to_num(np.fmax.reduce(raw))
    # Measured from the lowest value, a large offset costs no digits.
    mean = low + np.sum(raw - low, 0, where=~unknown) / np.maximum(len(raw) - unknown.sum(0), 1)
    is_varied = varies(low, high)
    raw = np.where(unknown | ~is_varied, mean, raw)
    std = _root_mean_square(raw - mean)
    zeros = np.zeros_like(mean)
    ones = np.ones_like(mean)

    standard = Scaling(mean, mean, _reciprocal(std), zeros, ones)
    scalings = [standard, replace(standard, multiplier=is_varied * _reciprocal(std.max()))]
    if np.any((raw > low) & (raw < high) & is_varied):  # squashing does nothing to columns of two values
        median = np.median(raw, 0)
        scalings.append(Scaling(mean, median, _reciprocal(np.abs(raw - median).mean(0)), zeros, ones, squash=True))
    if (low >= 0).all() and std.max() > _LEAST_VARIATION * high.max():
        rarity = 1.0 + np.log((1 + len(raw)) / (1 + (raw > 0).sum(0)))  # the inverse document frequency
        for weights in (ones, rarity**2) if (low == 0).any() else (ones,):
            multiplier = is_varied * weights / (mean @ (is_varied * weights))
            scalings.append(Scaling(mean, zeros, multiplier, zeros, ones, root=True, softening=_SOFTENING))
    return scalings


def _root_mean_square(x: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("nd,nd->d", x, x) / len(x))


def _reciprocal(x: np.ndarray | np.floating) -> np.ndarray:
    return np.divide(1.0, x, out=np.zeros_like(x), where=x > 0)
