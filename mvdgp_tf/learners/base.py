"""What a learner is: one way to predict the targets from the views, which the default recipe weighs against others.

n counts the rows that have a view, M its inducing points, D its scaled columns and Q the outputs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from gpflow.mean_functions import MeanFunction

from mvdgp_tf.keras import keras
from mvdgp_tf.layers.fusion.joint_term import GapCosts
from mvdgp_tf.layers.network import Network
from mvdgp_tf.learners.gp.prior import LayerPrior
from mvdgp_tf.learners.targets import TargetRows
from mvdgp_tf.learners.task import LearningTask, TunedView

LEARNERS: dict[str, "Learner"] = {}
"""By name."""


@dataclass(frozen=True)
class ViewFit:
    """A view's term in a learner's prediction. For a new scaled row x it is k(x, Z) alpha + x A + b + function(x).

    k and Z are the view's tuned kernel and inducing points. All learners' terms therefore add up to one GP layer.
    """

    outputs: np.ndarray
    """[n, Q]: the term for each training row, from a fit that has not seen that row's group."""
    alpha: np.ndarray  # [M, Q]
    A: np.ndarray  # [D, Q]
    b: np.ndarray  # [Q]
    make_function: Callable[[], MeanFunction] | None = None
    """Builds any further function. It is called where the model's variables are made."""
    gap_effects: Mapping[int, np.ndarray] = field(default_factory=dict)
    """By raw column, what a gap in it adds, [Q]."""

    @classmethod
    def of(
        cls,
        view: TunedView,
        outputs: np.ndarray,
        *,
        alpha: np.ndarray | None = None,
        A: np.ndarray | None = None,
        make_function: Callable[[], MeanFunction] | None = None,
    ) -> "ViewFit":
        """Make a term whose other parts are zero.

        :param view: that it belongs to.
        :param outputs: [n, Q], out of sample.
        :param alpha: [M, Q].
        :param A: [D, Q].
        :param make_function: builds a function from scaled rows to [N, Q].
        :return: the term.
        """
        width = outputs.shape[1]
        alpha = np.zeros((len(view.Z), width)) if alpha is None else alpha
        A = np.zeros((view.x.shape[1], width)) if A is None else A
        return cls(outputs, alpha, A, np.zeros(width), make_function)


@dataclass(frozen=True)
class JointFit:
    """A term that reads all views at once: a GP layer with the mean h A + b, on a network's activations h."""

    outputs: np.ndarray
    """[N, Q]: the term for each of the task's rows, from a fit that has not seen that row's group."""
    network: Network
    features: list[np.ndarray]
    """What the network takes from each view of those rows."""
    prior: LayerPrior
    """Of the layer, over those rows' activations."""
    A: np.ndarray  # [activations, Q]
    b: np.ndarray  # [Q]
    gap_costs: GapCosts
    model: keras.Model
    """That trained the network."""


class Learner(ABC):
    """A class statement registers a subclass: `class MyLearner(Learner, name="mine")`."""

    name: ClassVar[str]
    views_are_independent: ClassVar[bool] = False
    """True if each view's term is a whole prediction, and so gets a weight of its own. If not, their sum gets one."""
    expected_weight: ClassVar[float] = 0.2
    """The prior's median for the learner's stacking weight, over all views together."""

    def __init_subclass__(cls, name: str) -> None:
        cls.name = name
        LEARNERS[name] = cls()

    @abstractmethod
    def fit(self, task: LearningTask) -> list[ViewFit] | JointFit | None:
        """Fit the task's working targets.

        :param task: the views and the targets.
        :return: a term for each view, or one for all; or None if the learner has nothing to add on this data.
        """


def fit_known_outputs(fit: Callable[[TargetRows], list[ViewFit]], targets: TargetRows) -> list[ViewFit]:
    """Fit each output to the rows in which it is known.

    :param fit: gives each view's term for targets without gaps.
    :param targets: which may have gaps.
    :return: each view's term, with all outputs.
    """
    outputs, parts = zip(*targets.by_known_rows(), strict=True)
    order = np.argsort(np.concatenate(outputs))

    def side_by_side(terms: tuple[ViewFit, ...]) -> ViewFit:
        return ViewFit(
            outputs=np.hstack([term.outputs for term in terms])[:, order],
            alpha=np.hstack([term.alpha for term in terms])[:, order],
            A=np.hstack([term.A for term in terms])[:, order],
            b=np.hstack([term.b for term in terms])[order],
        )

    return [side_by_side(terms) for terms in zip(*map(fit, parts), strict=True)]
