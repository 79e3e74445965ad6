"""Writing the field's containers in tests. `helpers` would import TensorFlow."""

import anndata
import mudata
import pandas as pd


def write_study(path, obs, **modalities):
    """An h5ad file of one modality, or an h5mu file. Each is a frame, or a matrix with its rows' and columns' names."""
    # Some releases of anndata can't write the Arrow strings that pandas 3 makes by default.
    with pd.option_context("future.infer_string", False):
        parts = {}
        for name, view in modalities.items():
            matrix, rows, columns = view if isinstance(view, tuple) else (view.to_numpy(), view.index, view.columns)
            parts[name] = anndata.AnnData(matrix, {"obs_names": list(rows)}, {"var_names": list(columns)})
        data = mudata.MuData(parts) if path.suffix == ".h5mu" else parts[name]
        for column, values in obs.items():
            data.obs[column] = pd.Categorical(values.reindex(data.obs_names).tolist())
        data.write(path)
    return path
