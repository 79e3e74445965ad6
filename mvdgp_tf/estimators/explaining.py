"""The estimators' methods that say why: by view, by column and by row."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from mvdgp_tf.analysis.assessment import Assessment, novelty_of, outcome_of_model
from mvdgp_tf.analysis.explaining import by_view, importance
from mvdgp_tf.analysis.explaining.contributions import Explanation, explain
from mvdgp_tf.data.encoders import Encoder
from mvdgp_tf.data.intake import Given
from mvdgp_tf.data.sources import Source
from mvdgp_tf.data.views import AnyViews, PerRow


class Explaining:
    """A part of `MvDGPEstimator`, which provides what is declared here."""

    model_: Any
    encoders_: dict[str, Encoder]
    _matched: Callable[..., Given]
    _fitted_views: Callable[[AnyViews], AnyViews]
    _scored: Callable[[AnyViews, PerRow], Source]
    _shaped: Callable[[np.ndarray], np.ndarray]

    def view_importance(self, X: AnyViews, y: ArrayLike | None = None, *, averaged: bool = True) -> dict[str, float]:
        """Measure how much the mean log density of some rows falls without each view. Use held-out rows.

        :param X: the views.
        :param y: the targets, unless X is a dataset that has them.
        :param averaged: over which other views are present; with False they all are.
        :return: the fall in nats, by view.
        """
        source = self._scored(X, y)
        return importance.view_importance(self.model_, source, averaged=averaged)

    def column_relevance(self) -> dict[str, dict[str, float]]:
        """Say how strongly each view's first layer responds to its columns.

        :return: by view, each column's share, by name.
        """
        check_is_fitted(self)
        return importance.column_relevance(self.model_)

    def column_importance(
        self,
        X: AnyViews,
        y: PerRow,
        *,
        groups: PerRow = None,
        given: str | Sequence[str] | None = None,
        false_discovery_rate: float = 0.05,
    ) -> pd.DataFrame:
        """Find the markers: a row per column, the one that goes most clearly with the outcome first.

        It tests the rows that you pass, not the model's fit to them, so the training rows will do. Correlated columns
        each get full credit. Where nothing stands out, no row is `selected`.

        :param X: the views.
        :param y: the targets.
        :param groups: a label per row, such as its patient. Where the outcome differs between groups, their means are
            compared; where it varies within them, their own rows are. Either way a group counts once.
        :param given: the view, or views, to adjust for, such as age, sex and batch. Their own columns are not tested.
            It may name a view of X that the model does not have.
        :param false_discovery_rate: the share of the selected columns that may be expected to be false.
        :return: `view`; `column`, its name or position; `target`, the class, label or target that it goes with most;
            `importance`, -log10 of the p-value; `effect`, the change in that class's probability, that target or the
            log hazard per standard deviation, and `uncertainty`, its standard error; `q_value`; `selected`; and
            `pattern`, the way in which it matters. A text column also has the `category` that matters most. The
            first columns have an `odds_ratio`, `hazard_ratio`, `rate_ratio` or `difference`, with `lower` and `upper`.
        """
        check_is_fitted(self)
        if y is None:
            raise ValueError("column_importance needs the rows' targets, y.")
        return Assessment(self, X, y, groups=groups, known=given).markers(false_discovery_rate)

    def explain(self, X: AnyViews) -> Explanation:
        """Divide each row's prediction among its views and their columns.

        :param X: the views, of which some may be left out.
        :return: their contributions, which add up to the prediction.
        """
        given = self._matched(X)
        explanation = explain(self.model_, outcome_of_model(self), given.views, self._shaped)
        return explanation.with_words(self.encoders_, given.raw or {})

    def predict_by_view(self, X: AnyViews) -> dict[str, np.ndarray]:
        """Predict from each view alone.

        :param X: the views, of which some may be left out.
        :return: by view, what `predict_proba`, or else `predict`, says.
        """
        views = self._fitted_views(X)
        predictions = self._shaped(by_view.predictions(self.model_, views))
        return dict(zip(self.model_.view_names, predictions, strict=True))

    def view_conflict(self, X: AnyViews) -> pd.DataFrame:
        """Measure how far each view contradicts the row's others, as after a swap of samples.

        :param X: the views, of which some may be left out.
        :return: [N, views]: the log of the odds that the view is of another sample, from an even start. Below 0 it
            agrees, and above 3 it is worth a check. It is NaN for a missing view, and for a row's only one.
        """
        return self._table_by_view(by_view.conflicts, X)

    def view_value(self, X: AnyViews) -> pd.DataFrame:
        """Estimate how much each row's uncertainty would fall if a missing view were obtained.

        :param X: the views, of which some may be left out.
        :return: [N, views]: the fall in the entropy in nats, the variance of y, or the risk's standard deviation. It is
            NaN for a present view.
        """
        return self._table_by_view(by_view.values, X)

    def novelty(self, X: AnyViews) -> pd.DataFrame:
        """Measure how like the training rows each view of each row is.

        :param X: the views, of which some may be left out.
        :return: [N, views]: p-values. A row from the training population is below 0.05 about once in twenty times, so
            small is unfamiliar. It is NaN for a missing view.
        """
        check_is_fitted(self)
        if not self.model_.screens:
            raise ValueError("This model is from a release that kept no summary of its views. Fit it again.")
        return self._table_by_view(lambda network, _, views: novelty_of(network, views), X)

    def _table_by_view(self, measure: Callable[..., np.ndarray], X: AnyViews) -> pd.DataFrame:
        given = self._matched(X)
        frames = [view for view in (given.raw or {}).values() if isinstance(view, pd.DataFrame)]
        values = measure(self.model_, outcome_of_model(self), given.views)
        return pd.DataFrame(values, frames[0].index if frames else None, self.model_.view_names)
