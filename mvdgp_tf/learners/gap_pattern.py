"""What the gaps themselves say: a test that was not ordered is a sign of a patient who did not need it.

Source: missing indicators beside imputed values (Van Ness et al., 2023), here under a spike-and-slab prior.
"""

from dataclasses import replace

import numpy as np

from mvdgp_tf.data.privacy.microaggregation import CLUSTER_ROWS
from mvdgp_tf.learners.base import Learner, ViewFit
from mvdgp_tf.learners.sparse_linear import fit_sparse
from mvdgp_tf.learners.task import LearningTask
from mvdgp_tf.metrics.significance import is_clear_gain


class GapPattern(Learner, name="gap_pattern"):
    """It takes part only if the gaps predict the targets out of sample."""

    expected_weight = 0.6

    def fit(self, task: LearningTask) -> list[ViewFit] | None:
        flags = [task.gaps(place, task.places[view.rows]).astype(float) for place, view in enumerate(task.views)]
        columns = [np.flatnonzero(np.minimum(part.sum(0), (1 - part).sum(0)) >= CLUSTER_ROWS) for part in flags]
        if not any(map(len, columns)):
            return None
        rates = [part[:, chosen].sum(0) / max(len(part), 1) for part, chosen in zip(flags, columns, strict=True)]
        centred = [part[:, chosen] - rate for part, chosen, rate in zip(flags, columns, rates, strict=True)]
        terms = fit_sparse(task, centred)

        y = task.targets.y
        predicted = np.zeros_like(y)
        for view, term in zip(task.views, terms, strict=True):
            predicted[view.rows] += term.outputs
        gains = 0.5 * np.nansum(y**2 - (y - predicted) ** 2, 1)
        if not is_clear_gain(gains, task.targets.groups):
            return None
        return [
            replace(
                ViewFit.of(view, term.outputs), b=-rate @ term.A, gap_effects=dict(zip(chosen, term.A, strict=True))
            )
            for view, term, chosen, rate in zip(task.views, terms, columns, rates, strict=True)
        ]
