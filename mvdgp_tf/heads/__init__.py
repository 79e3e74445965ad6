"""The public names for writing a likelihood head of your own. The heads themselves are in `mvdgp_tf.outcomes`."""

from mvdgp_tf.outcomes.classes.heads import ClassHead
from mvdgp_tf.outcomes.head import Head, Latent, WorkingTargets

__all__ = ["ClassHead", "Head", "Latent", "WorkingTargets"]
