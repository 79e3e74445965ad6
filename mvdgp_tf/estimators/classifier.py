"""The scikit-learn classifier. N counts rows, C classes and L labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from mvdgp_tf.data.views import AnyViews
from mvdgp_tf.estimators.base import MvDGPEstimator
from mvdgp_tf.outcomes import Outcome


@dataclass(eq=False, repr=False)
class MvDGPClassifier(ClassifierMixin, MvDGPEstimator):
    __doc__ = f"""Predicts classes from several views. Labels may be strings or any integers; `classes_` lists them.

    A 0/1 matrix y [N, L] gives each row any number of L labels, and may hold NaN where one is not known.
    An ordered Categorical holds grades, such as the stages of a disease, and `classes_` then runs from the lowest up.

    {MvDGPEstimator.__doc__}:param class_weight: "balanced", or a dict of class to weight. It multiplies the
        probabilities, which become those of a population with that mix of classes. The fit is the same.
    :param ordered: the grades from the lowest up, if y holds grades but is no ordered Categorical.
    """

    _task = "classification"

    class_weight: Mapping[Any, float] | str | None = field(default=None, kw_only=True)
    ordered: Sequence[Any] | None = field(default=None, kw_only=True)

    def _about_outcome(self, outcome: Outcome) -> dict[str, Any]:
        return {"classes_": outcome.names}

    def predict_proba(self, X: AnyViews) -> np.ndarray:
        """Predict probabilities.

        :param X: the views, of which some may be left out.
        :return: each row's probability of each of `classes_`, [N, C].
        """
        views = self._fitted_views(X)
        return self.model_.predict(views)

    def predict(self, X: AnyViews) -> np.ndarray:
        """Predict classes.

        :param X: the views, of which some may be left out.
        :return: each row's most probable class, [N]; for several labels, 1 for those likelier than not, [N, L].
        """
        return self.outcome_.decide(self.predict_proba(X), self._y_dtype)

    def predict_set(self, X: AnyViews, coverage: float = 0.9) -> np.ndarray:
        """Predict for each row a set that holds its class, or all its labels, by conformal prediction.

        :param X: the views, of which some may be left out.
        :param coverage: the share of rows for which it does, on average over new rows that are like the training rows.
        :return: Boolean [N, C]. A set is empty where no class fits. Of grades it is a run of neighbours, never empty.
        """
        outputs = self._outputs(X)
        return self.outcome_.sets(outputs, coverage, self._conformal_limits(coverage))

    def calibrate(self, X: AnyViews, y: ArrayLike) -> "MvDGPClassifier":
        """Base `predict_set` on rows that the fit has not seen. Its guarantee is then exact.

        :param X: their views.
        :param y: their classes.
        :return: the estimator itself.
        """
        return self._calibrate(X, y)

    def score(self, X: AnyViews, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Score some rows, which are matched as in `fit`.

        :param X: their views.
        :param y: their classes.
        :param sample_weight: how many rows each counts as.
        :return: the accuracy; for several labels, the share of rows whose known labels are all right.
        """
        return self._score(X, y, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
