"""Rows in memory and rows in a stream, behind one interface that every stage of training reads batches from."""

from mvdgp_tf.data.sources.batches import Batch, Share, Whole
from mvdgp_tf.data.sources.opening import as_source, training_rows
from mvdgp_tf.data.sources.rows import SPARSE_WIDTH, Rows, Source
from mvdgp_tf.data.sources.stream import Stream

__all__ = ["SPARSE_WIDTH", "Batch", "Rows", "Share", "Source", "Stream", "Whole", "as_source", "training_rows"]
