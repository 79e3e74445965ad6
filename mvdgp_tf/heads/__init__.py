"""The public names for writing a likelihood head of your own. The heads themselves are in `mvdgp_tf.outcomes`."""

# The built-in heads are registered first, so that a program's own head wins where it takes the name of one.
import mvdgp_tf.outcomes.likelihoods  # noqa: F401
from mvdgp_tf.outcomes.classes.heads import ClassHead
from mvdgp_tf.outcomes.head import Head, Latent, WorkingTargets

__all__ = ["ClassHead", "Head", "Latent", "WorkingTargets"]
