"""Reads a view's rows against a normal model of its training rows: probabilistic PCA (Tipping and Bishop, 1999).

The model is of w, the columns with their tails squashed, and its precision is proportional to I - B B'.
N counts rows, R raw columns, D the columns of `one_hot`, K components and G knots.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mvdgp_tf.data.arrays import IN_NUMPY, Array, ArrayLibrary
from mvdgp_tf.data.one_hot import one_hot, source_columns
from mvdgp_tf.data.schema import ViewSchema

MOST_DESCRIBED_COLUMNS = 64
"""A wider view is described by its leading components."""

_DESCRIBING_COMPONENTS = 16
_GRADIENT_STEPS = 16  # for the gaps. A row with no more gaps than this is solved exactly.
_FURTHEST_FILL = 2.0  # in w, where that is about four standard deviations
_DESCRIBED = ("fences", "centre", "multiplier", "mean", "gain", "spread", "rows")
_TINY = 1e-20
_LOG_P_IF_WILD = np.log(1e-6)
_LEAST_LOG_P = -700.0
_TRUST_DECAY = 2.0
_LEAST_TRUST = 1e-4


class Screened(NamedTuple):
    """Some rows of a view, as a `Screen` has read them."""

    filled: Array
    """[N, R]: the view with its numeric gaps and wild cells inferred. A category's gap stays NaN."""
    gaps: Array
    """[N, R]: 1 for a cell that was NaN or wild."""
    wild: Array
    """[N, R]: 1 for a cell beyond its column's fences."""
    w: Array  # [N, D]
    components: Array  # [N, K]
    log_score: Array
    """[N, 1]: the log of the squared Mahalanobis distance, in which a gap counts as a typical cell."""


class Screen(NamedTuple):
    """All are NumPy arrays, or all tensors."""

    fences: Array
    """[3, R]: a centre, and 1 over the distances from it to the lower and the upper fence; 0 for no fence."""
    centre: Array  # [D]
    multiplier: Array  # [D], 0 for a column that never varied
    mean: Array  # [D]
    gain: Array
    """[D]: w = (asinh((x - centre) multiplier) - mean) gain."""
    spread: Array  # [D], the standard deviation of w
    basis: Array  # [D, K], B
    typical_share: Array
    """[R]: what each column adds to the squared distance of a typical row."""
    knots: Array
    """[2, G]: ascending log scores, and the rate at which the log p-value falls after each."""
    log_limit: Array
    """[]: the log score beyond which the view is trusted less."""
    rows: Array
    """[2]: the number of training rows, and that of their groups."""

    def with_rarer_distrust(self, factor: float) -> "Screen":
        """Move the limit of `trust` further out.

        :param factor: on the share of rows from the training population that lie beyond it, at most 1.
        :return: the screen with that limit.
        """
        tail_rate = self.knots[1, -1]
        return self._replace(log_limit=self.log_limit - np.log(factor) / tail_rate) if tail_rate else self

    def description(self) -> dict[str, Any]:
        """Describe the columns for an export, whose graph has the rest.

        :return: JSON for `from_description`.
        """
        return {name: getattr(self, name).tolist() for name in _DESCRIBED}

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> "Screen":
        """Read an export's description.

        :param description: as `description` gives it.
        :return: a screen that can find wild cells and shifted columns, but not `read`.
        """
        return cls(**dict.fromkeys(cls._fields) | {name: np.array(description[name]) for name in _DESCRIBED})

    def wild_cells(self, raw: Array, xp: ArrayLibrary = IN_NUMPY) -> Array:
        """Find the cells that lie beyond their fences.

        :param raw: [N, R].
        :param xp: NumPy's operations or TensorFlow's.
        :return: a mask, [N, R].
        """
        deviation = xp.where(xp.isnan(raw), np.float64(0), raw - self.fences[0])
        return xp.maximum(-deviation * self.fences[1], deviation * self.fences[2]) > 1.0

    def squashed(self, x: Array, xp: ArrayLibrary = IN_NUMPY) -> Array:
        """Compute w.

        :param x: the columns of `one_hot`, [N, D].
        :param xp: NumPy's operations or TensorFlow's.
        :return: [N, D].
        """
        return (xp.asinh((x - self.centre) * self.multiplier) - self.mean) * self.gain

    def read(self, schema: ViewSchema, raw: Array, xp: ArrayLibrary = IN_NUMPY) -> Screened:
        """Screen some rows, each on its own.

        :param schema: the view's.
        :param raw: [N, R], with NaN for the gaps.
        :param xp: NumPy's operations or TensorFlow's.
        :return: what was found.
        """
        is_wild = self.wild_cells(raw, xp)
        is_gap = xp.isnan(raw) | is_wild
        tamed = xp.where(is_wild, np.float64(np.nan), raw)
        x = one_hot(schema, tamed, xp)
        is_unknown = xp.isnan(x)
        known = xp.where(is_unknown, np.float64(0), self.squashed(xp.where(is_unknown, self.centre, x), xp))
        # A row that lacks the whole view has nothing to infer from.
        has_view = xp.minimum(xp.row_sums(1.0 - xp.as_float(is_gap)), np.float64(1))
        unknown = xp.as_float(is_unknown) * xp.as_float(self.multiplier > 0) * has_view
        w, components = self._conditional_mean(known, unknown, xp)

        gaps = xp.as_float(is_gap)
        distance = xp.row_sums(w * w) - xp.row_sums(components * components) + xp.row_sums(gaps * self.typical_share)
        log_score = xp.log(xp.maximum(distance, np.float64(_TINY)))
        inferred = xp.where(has_view > 0, self._in_raw_units(schema, w, xp), np.float64(np.nan))
        filled = xp.where(xp.isnan(tamed), inferred, tamed)
        return Screened(filled, gaps, xp.as_float(is_wild), w, components, log_score)

    def p_values(self, rows: Screened, xp: ArrayLibrary = IN_NUMPY) -> Array:
        """Say how familiar rows are.

        :param rows: as `read` gave them.
        :param xp: NumPy's operations or TensorFlow's.
        :return: [N, 1]: the chance that a new row of the training population lies as far out.
        """
        starts = self.knots[0]
        beyond = xp.maximum(rows.log_score - starts, np.float64(0))  # [N, G]
        passed = beyond - xp.side_by_side([beyond[:, 1:], 0.0 * beyond[:, :1]])  # of the way to the next knot
        log_p = -xp.row_sums(passed * self.knots[1])
        if_wild = _LOG_P_IF_WILD * xp.minimum(xp.row_sums(rows.wild), np.float64(1))
        return xp.exp(xp.maximum(xp.minimum(log_p, if_wild), np.float64(_LEAST_LOG_P)))

    def trust(self, rows: Screened, xp: ArrayLibrary = IN_NUMPY) -> Array:
        """Say how far a prediction may rest on the view.

        A row that lies further out than training rows do is taken to be a familiar one plus noise, so the share that
        is signal falls with its distance. The p-value would not do: in a wide view the least shift makes it vanish.

        :param rows: as `read` gave them.
        :param xp: NumPy's operations or TensorFlow's.
        :return: [N, 1]: exactly 1 for a familiar row, and towards 0 for the others.
        """
        excess = xp.maximum(rows.log_score - self.log_limit, np.float64(0))
        return xp.maximum(xp.exp(-_TRUST_DECAY * excess), np.float64(_LEAST_TRUST))

    @property
    def descriptor_count(self) -> int:
        """The width of `descriptors`."""
        columns, components = self.basis.shape
        return 2 * (columns if columns <= MOST_DESCRIBED_COLUMNS else min(components, _DESCRIBING_COMPONENTS))

    def descriptors(self, rows: Screened, xp: ArrayLibrary = IN_NUMPY) -> Array:
        """Describe rows by a few numbers, on which the size of a target's noise may depend.

        :param rows: as `read` gave them.
        :param xp: NumPy's operations or TensorFlow's.
        :return: [N, `descriptor_count`]: the columns or the leading components, and then their squares. All are about
            0 on average.
        """
        if self.basis.shape[0] <= MOST_DESCRIBED_COLUMNS:
            return xp.side_by_side([rows.w, rows.w * rows.w - self.spread * self.spread])
        leading = rows.components[:, :_DESCRIBING_COMPONENTS]
        squares = leading * leading
        return xp.side_by_side([leading, squares - xp.row_sums(squares) / leading.shape[1]])

    def _conditional_mean(self, known: Array, unknown: Array, xp: ArrayLibrary) -> tuple[Array, Array]:
        """w with the most probable values in the cells that `unknown` marks, by conjugate gradients; and w B."""

        def step(w: Array, residual: Array, direction: Array, first: Array) -> tuple[Array, ...]:
            # Begun inside the loop, so that rows without gaps cost nothing.
            start = first * unknown * xp.times_transposed(known @ self.basis, self.basis)
            residual = residual + start
            direction = direction + start
            image = direction - unknown * xp.times_transposed(direction @ self.basis, self.basis)
            size = xp.row_sums(residual * residual)
            length = size / (xp.row_sums(direction * image) + _TINY)
            left = residual - length * image
            turn = xp.row_sums(left * left) / (size + _TINY)
            return w + length * direction, left, left + turn * direction, 0.0 * first

        zeros = 0.0 * known
        w, *_ = xp.repeat_if_any(unknown, _GRADIENT_STEPS, step, (known, zeros, zeros, zeros[:, :1] + 1.0))
        return w, w @ self.basis

    def _in_raw_units(self, schema: ViewSchema, w: Array, xp: ArrayLibrary) -> Array:
        """[N, R], with NaN for the categories."""
        bounded = xp.minimum(xp.maximum(w, np.float64(-_FURTHEST_FILL)), np.float64(_FURTHEST_FILL))
        power = xp.exp(bounded / self.gain + self.mean)
        unit = xp.as_float(self.multiplier > 0) / xp.where(self.multiplier > 0, self.multiplier, np.float64(1))
        x = self.centre + 0.5 * (power - 1.0 / power) * unit
        x = xp.where(self.multiplier > 0, x, np.float64(np.nan))
        if not schema.categories:
            return x
        positions = np.arange(schema.width)
        x = xp.columns(x, np.searchsorted(source_columns(schema), positions))
        return xp.where(np.isin(positions, list(schema.categories)), np.float64(np.nan), x)
