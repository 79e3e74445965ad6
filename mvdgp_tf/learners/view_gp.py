"""A GP for each view on its own: late fusion.

Source: Rasmussen and Williams (2006), Gaussian Processes for Machine Learning, chapters 2, 3 and 5.
"""

from mvdgp_tf.learners.base import Learner, ViewFit
from mvdgp_tf.learners.gp.laplace import laplace
from mvdgp_tf.learners.gp.regression import FeatureRegression
from mvdgp_tf.learners.task import LearningTask
from mvdgp_tf.learners.tuned_view import TunedView

_LOGITS_PER_UNIT = 3.0  # carries the prior that was tuned by least squares over to log odds, and the outputs back


class ViewGP(Learner, name="view_gp"):
    """By least squares, or under the logistic link where the working targets ask for it.

    Least squares pays for a row that is far on the right side of the border, and the logistic loss does not. That
    matters where many rare columns, such as words, each settle a few rows.
    """

    views_are_independent = True
    expected_weight = 0.6

    def fit(self, task: LearningTask) -> list[ViewFit]:
        if task.working.link == "logistic":
            return [_logistic_fit(view, task.working.intercept[0]) for view in task.views]
        return [ViewFit(view.regression[0], *view.regression[1]) for view in task.views]


def _logistic_fit(view: TunedView, intercept: float) -> ViewFit:
    features = view.features()
    noise = view.noise / _LOGITS_PER_UNIT**2
    fit = laplace(FeatureRegression(features.matrix), features.unexplained, noise, view.targets, intercept)
    return ViewFit(fit.mean / _LOGITS_PER_UNIT, *view.coefficients(features, fit.w / _LOGITS_PER_UNIT))
