"""All that differs between the kinds of y, in a folder for each. Nothing outside this package asks which kind it has.

`base.py` says what an `Outcome` provides, without TensorFlow; `reporting.py`, `covering.py`, `comparing.py`,
`reading.py` and `studying.py` add what the report, sets and intervals, `cross_validate`, the command and a study ask of
it. `head.py` has its other half, the `Head` that joins the last layer to y through a likelihood.

A kind's folder has its `outcome.py` and its heads. Its `report.py` and `baselines.py` are imported only when needed.
"""

# An outcome's class statement registers it.
from mvdgp_tf.outcomes.base import OUTCOMES, Outcome, Outputs, outcome_asked_for, outcome_for, outcome_from_description
from mvdgp_tf.outcomes.classes.outcome import Classes
from mvdgp_tf.outcomes.counts.outcome import Counts
from mvdgp_tf.outcomes.grades.outcome import Grades
from mvdgp_tf.outcomes.labels.outcome import Labels
from mvdgp_tf.outcomes.numbers.outcome import Numbers
from mvdgp_tf.outcomes.survival.outcome import Survival

__all__ = [
    "OUTCOMES",
    "Classes",
    "Counts",
    "Grades",
    "Labels",
    "Numbers",
    "Outcome",
    "Outputs",
    "Survival",
    "outcome_asked_for",
    "outcome_for",
    "outcome_from_description",
]
