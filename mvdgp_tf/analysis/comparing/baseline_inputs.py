"""The one matrix that the baselines of a cross-validation read. The methods themselves belong to each outcome."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.data.views import Matrix


def side_by_side(views: Sequence[Matrix], schemas: Sequence[ViewSchema], train: np.ndarray) -> Matrix:
    """Join the views, each scaled to a total variance of 1, with its gaps at the mean.

    :param views: as numbers, [N, D] each.
    :param schemas: theirs.
    :param train: the positions of the rows that set the scales.
    :return: one matrix of all N rows, which is sparse if any view is.
    """
    parts = [_scaled(view, schema, train) for view, schema in zip(views, schemas, strict=True)]
    return sparse.hstack(parts, format="csr") if any(map(sparse.issparse, parts)) else np.hstack(parts)


def _scaled(view: Matrix, schema: ViewSchema, train: np.ndarray) -> Matrix:
    if sparse.issparse(view):  # counts and the like, whose columns keep their relative sizes
        x = sparse.csr_matrix(view, dtype=float, copy=True)
        x.data = np.nan_to_num(x.data)
    else:
        codes = view[:, list(schema.categories)]
        numbers = np.delete(view, list(schema.categories), 1)
        standard = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
        one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        pairs = [(standard, numbers), (one_hot, codes)]
        x = np.hstack([step.fit(part[train]).transform(part) for step, part in pairs if part.shape[1]])
    total_variance = StandardScaler(with_mean=False).fit(x[train]).var_.sum()
    return x / (np.sqrt(total_variance) or 1.0)
