"""The closed-form start of the default model: a two-layer deep GP whose values are chosen out of sample."""

from mvdgp_tf.training.evidence.gaps import GapModel
from mvdgp_tf.training.evidence.kernel import Kernel
from mvdgp_tf.training.evidence.outcomes import Classes, Events, Labels, Numbers, OutcomeOf
from mvdgp_tf.training.evidence.solution import Solution, ViewSolution, solve

__all__ = [
    "Classes",
    "Events",
    "GapModel",
    "Kernel",
    "Labels",
    "Numbers",
    "OutcomeOf",
    "Solution",
    "ViewSolution",
    "solve",
]
