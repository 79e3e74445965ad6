"""Rows that a stage does not train on, so that they can judge it."""

import numpy as np
from sklearn.model_selection import train_test_split

from mvdgp_tf.data.sources import Rows


def hold_out(rows: Rows, size: int, seed: int, stratify: bool) -> tuple[Rows, Rows]:
    """The rows to train on, and `size` others. With `stratify`, a class with very few rows keeps them all."""
    candidates, labels = np.arange(rows.num_rows), None
    if stratify:
        codes = rows.y[:, 0].astype(int)
        candidates = np.flatnonzero(np.bincount(codes)[codes] >= 5)
        labels = codes[candidates] if size >= len(np.unique(codes[candidates])) else None
    if size >= len(candidates):
        raise ValueError(f"{rows.num_rows} rows are too few to hold {size} out. Use early_stopping=False.")
    _, held = train_test_split(candidates, test_size=size, stratify=labels, random_state=seed % 2**32)
    return rows.take(np.setdiff1d(np.arange(rows.num_rows), held)), rows.take(held)
