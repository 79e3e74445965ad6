"""Tests latent dimensions against what else is known of the samples.

Each test is an F test of a regression on ranks (Conover and Iman, 1981), which for numbers is Spearman's test, and for
categories that of Kruskal and Wallis. The q-values are those of Benjamini and Hochberg (1995).
"""

import numpy as np
import pandas as pd
from scipy import stats

_HEADINGS = ["dimension", "column", "rows", "explained", "correlation", "p_value"]
_LEAST_ROWS_PER_CATEGORY = 2  # on average; a column with fewer is an id or free text
_MOST_CATEGORIES = 100
_ROUNDING = 1e-9


def associations(factors: pd.DataFrame, samples: pd.DataFrame, groups: np.ndarray | None = None) -> pd.DataFrame:
    """Test every dimension against every column. Columns that allow no test, such as ids, are left out.

    With groups, a column that is constant in each is tested on the groups' means, and any other within the groups.

    :param factors: [N, dimensions].
    :param samples: [N, columns], in the same order. A row with a gap is left out for that column.
    :param groups: Whole numbers, [N].
    :return: A row for each pair, the clearest first: the "dimension", the "column", the "rows" in the test, the share
        of the ranks' variance that is "explained", for numbers their "correlation", the "p_value" and the "q_value".
    """
    factors = factors.reset_index(drop=True)
    own_groups = pd.Series(np.arange(len(factors)) if groups is None else groups)
    found = []
    for name, cells in samples.reset_index(drop=True).items():
        column = as_plain_column(cells).dropna()
        found += [(dimension, name, *result) for dimension, *result in _test(factors, column, own_groups[column.index])]
    table = pd.DataFrame(found, columns=_HEADINGS)
    table["q_value"] = stats.false_discovery_control(table["p_value"]) if found else []
    return table.sort_values(["p_value", "explained"], ascending=[True, False], ignore_index=True)


def as_plain_column(cells: pd.Series) -> pd.Series:
    """Read a column of a table of samples.

    :param cells: Of any type.
    :return: Floats for numbers, dates and durations, and text for the rest; with NaN for the gaps.
    """
    cells = cells.infer_objects()
    if cells.dtype.kind in "mM":
        return (cells - cells.min()) / pd.Timedelta(days=1)
    if cells.dtype.kind in "iuf":
        return cells.astype(float)
    return cells.astype(str).astype(object).where(cells.notna())


def _test(factors: pd.DataFrame, column: pd.Series, groups: pd.Series) -> list[tuple[object, int, float, float, float]]:
    factors = factors.loc[column.index]
    if (column.groupby(groups).nunique() == 1).all():
        factors = factors.groupby(groups).mean()
        column = column.groupby(groups).first()
        groups = pd.Series(0, column.index)
    is_numeric = column.dtype.kind == "f"
    values = column.nunique()
    if values < 2 or (not is_numeric and values > min(len(column) / _LEAST_ROWS_PER_CATEGORY, _MOST_CATEGORIES)):
        return []

    def centred(table: pd.DataFrame) -> np.ndarray:
        return (table - table.groupby(groups).transform("mean")).to_numpy()

    x = centred(column.rank().to_frame() if is_numeric else pd.get_dummies(column, dtype=float))
    y = centred(factors.rank())
    weights, _, used, _ = np.linalg.lstsq(x, y, _ROUNDING)
    left = len(y) - groups.nunique() - used
    if left < 1:
        return []
    explained = np.minimum(np.square(x @ weights).sum(0) / np.maximum(np.square(y).sum(0), _ROUNDING), 1.0)
    p_values = stats.beta.sf(explained, used / 2, left / 2)  # the F test, in terms of R²
    correlations = np.sign(weights[0]) * np.sqrt(explained) if is_numeric else np.full_like(explained, np.nan)
    return list(zip(factors.columns, [len(y)] * y.shape[1], explained, correlations, p_values, strict=True))
