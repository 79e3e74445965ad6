"""Which views each latent dimension belongs to."""

import pandas as pd

ACTIVE_SHARE = 0.01
"""A dimension is active in a view if it explains at least this share of the view's variance."""


def dimension_kinds(variance_explained: pd.DataFrame) -> pd.Series:
    """Tell what each dimension is for.

    :param variance_explained: shares, [views, dimensions].
    :return: by dimension: "shared" if it is active in several views, "private" if in one, and "unused" if in none.
    """
    views = (variance_explained >= ACTIVE_SHARE).sum().clip(upper=2)
    return views.map({0: "unused", 1: "private", 2: "shared"}).rename("kind")
