"""Likelihood heads: what each kind of outcome means for training, scoring and prediction.

A head is a subclass of `Head`. Defining one with a `name` and a `likelihood` class registers it, after which
`likelihood=name` works in `MvDGP.from_data` and in the estimators.
"""

from mvdgp_tf.heads.base import Head, Latent, head_class, make_likelihood
from mvdgp_tf.heads.classification import ClassHead
from mvdgp_tf.heads.labels import LabelsHead
from mvdgp_tf.heads.regression import RegressionHead
from mvdgp_tf.heads.survival import SurvivalHead

__all__ = [
    "ClassHead",
    "Head",
    "LabelsHead",
    "Latent",
    "RegressionHead",
    "SurvivalHead",
    "head_class",
    "make_likelihood",
]
