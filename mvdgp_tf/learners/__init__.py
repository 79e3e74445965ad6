"""The learners of the default recipe: a file each, all behind the interface in `base.py`.

`task.py` has what they are given, and `gp/` the GP regression that several of them use.
"""

from mvdgp_tf.learners.base import LEARNERS, Learner, ViewFit
from mvdgp_tf.learners.nearest_neighbours import NearestNeighbours
from mvdgp_tf.learners.sparse_linear import SparseLinear
from mvdgp_tf.learners.summed_gp import SummedGP
from mvdgp_tf.learners.task import LearningTask
from mvdgp_tf.learners.view_gp import ViewGP

DEFAULT_LEARNERS = (ViewGP.name, SparseLinear.name, SummedGP.name, NearestNeighbours.name)

__all__ = ["DEFAULT_LEARNERS", "LEARNERS", "Learner", "LearningTask", "ViewFit"]
