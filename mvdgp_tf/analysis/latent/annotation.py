"""Puts a latent space into an AnnData or a MuData, where scanpy and muon look for one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mvdgp_tf.data.frames import is_mudata
from mvdgp_tf.data.text import listed


def annotate(
    data: Any, factors: pd.DataFrame, loadings: Mapping[str, pd.DataFrame], explained: pd.DataFrame, key: str
) -> None:
    """Write `obsm["X_KEY"]`, `varm["KEY_loadings"]` and `uns["KEY"]`. A row or a column that the model lacks gets NaN.

    :param data: An AnnData or a MuData, which is changed in place. The loadings go into each modality of a MuData.
    :param factors: [N, Q], by the names of the rows.
    :param loadings: By view, [columns, Q].
    :param explained: The variance explained, [views, Q].
    :param key: As in those names.
    """
    if not factors.index.equals(data.obs_names):
        factors = factors.set_axis(factors.index.astype(str))
        if not factors.index.is_unique or not factors.index.isin(data.obs_names).any():
            raise ValueError(f"The rows are called {listed(factors.index, 3)}, which can't be matched to obs_names.")
        factors = factors.reindex(data.obs_names)
    data.obsm[f"X_{key}"] = factors.to_numpy()
    data.uns[key] = {"variance_explained": explained.rename(columns=str).rename_axis(index=None, columns=None)}

    if is_mudata(data):
        for name in loadings.keys() & data.mod.keys():
            data.mod[name].varm[f"{key}_loadings"] = _aligned(loadings[name], data.mod[name].var_names)
    else:
        data.varm[f"{key}_loadings"] = _aligned(pd.concat(loadings.values()), data.var_names)


def _aligned(loadings: pd.DataFrame, names: pd.Index) -> np.ndarray:
    """By name; or by position, for a view that was fitted without names."""
    if loadings.index.equals(names) or loadings.index.equals(pd.RangeIndex(len(names))):
        return loadings.to_numpy()
    return loadings[~loadings.index.duplicated()].reindex(names).to_numpy()
