"""The learners of the default recipe: a file or a folder each, all behind the interface in `base.py`.

`task.py` has what they are given, and `gp/` the GP regression that several of them use.
"""

from mvdgp_tf.learners.base import LEARNERS, JointFit, Learner, ViewFit
from mvdgp_tf.learners.dnn.learner import DNN
from mvdgp_tf.learners.gap_pattern import GapPattern
from mvdgp_tf.learners.linear_on_all_rows import LinearOnAllRows
from mvdgp_tf.learners.nearest_neighbours import NearestNeighbours
from mvdgp_tf.learners.sparse_linear import SparseLinear
from mvdgp_tf.learners.summed_gp import SummedGP
from mvdgp_tf.learners.task import LearningTask
from mvdgp_tf.learners.view_gp import ViewGP

DEFAULT_LEARNERS = (
    DNN.name,
    ViewGP.name,
    SparseLinear.name,
    SummedGP.name,
    GapPattern.name,
    LinearOnAllRows.name,
    NearestNeighbours.name,
)

__all__ = ["DEFAULT_LEARNERS", "LEARNERS", "JointFit", "Learner", "LearningTask", "ViewFit"]
