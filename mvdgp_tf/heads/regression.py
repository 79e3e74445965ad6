"""The public names for writing a head whose y is one or more numbers."""

from mvdgp_tf.outcomes.numbers.regression_head import RegressionHead, Support

__all__ = ["RegressionHead", "Support"]
