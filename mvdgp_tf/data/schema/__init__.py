"""What a model knows about each view's columns, and the conversion of users' matrices to checked numbers.

`describe` learns a `ViewSchema` from the training rows, and `encode` applies it to those rows and to all later ones.
"""

from mvdgp_tf.data.schema.describing import describe
from mvdgp_tf.data.schema.encoding import encode
from mvdgp_tf.data.schema.view import ViewSchema

__all__ = ["ViewSchema", "describe", "encode"]
