"""What `mvdgp embed` knows of the samples beside the views: a table of them, and an AnnData or a MuData to annotate."""

import warnings
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from mvdgp_tf.data.atomic import atomic_path
from mvdgp_tf.data.tables import MAX_BYTES, ReadOptions, Tables, read_tables
from mvdgp_tf.data.tables.files import split_address
from mvdgp_tf.data.tables.hdf5 import read_hdf5
from mvdgp_tf.data.text import listed
from mvdgp_tf.data.views import count_rows

if TYPE_CHECKING:  # this imports TensorFlow, which must first be started quietly
    from mvdgp_tf.estimators.gplvm import DeepGPLVM

CONTAINERS = (".h5ad", ".h5mu")


def read_metadata(arguments: Namespace) -> tuple[pd.DataFrame, list[str] | None] | None:
    """Read `--metadata`, and check `--colour-by` against it.

    :param arguments: the parsed command line.
    :return: the table and its ids, if it has any; or None without that flag.
    """
    if not arguments.metadata:
        if arguments.colour_by or arguments.associations:
            raise ValueError("--colour-by and --associations need a table of the samples. Name it with --metadata.")
        return None
    path, _ = split_address(arguments.metadata)
    if path.suffix.lower() in CONTAINERS:
        table = read_hdf5(str(path), path, _options(arguments)).obs
        ids: list[str] | None = list(_ids_of(table, arguments.id))
    else:
        found = read_tables({"metadata": arguments.metadata}, id_column=arguments.id, options=_options(arguments))
        table = pd.concat(map(pd.DataFrame, found.views.values()), axis=1)
        ids = found.ids
    unknown = [name for name in arguments.colour_by if name not in table]
    if unknown:
        raise ValueError(f"--colour-by: {path} has no column {listed(unknown)}; it has {listed(table.columns, 20)}.")
    return table, ids


def in_order_of(tables: Tables, table: pd.DataFrame, ids: list[str] | None) -> pd.DataFrame:
    """Match a table of samples to the views.

    :param tables: the views.
    :param table: from `read_metadata`.
    :param ids: its ids.
    :return: a row for each of theirs, which is empty where the table lacks the sample.
    """
    if ids is None or tables.ids is None:
        rows = count_rows(tables.views)
        if len(table) != rows:
            raise ValueError(f"--metadata has {len(table):,} rows and the views {rows:,}. Match them with --id.")
        warnings.warn("--metadata is taken to be in the views' order. Match them by a column with --id.", stacklevel=2)
        return table.reset_index(drop=True)
    if len(set(ids)) < len(ids):
        raise ValueError("--metadata has an id more than once.")
    lacking = pd.Index(tables.ids).difference(ids, sort=False)
    if len(lacking) == len(tables.ids):
        raise ValueError(f"--metadata has none of the views' ids, such as {listed(lacking, 3)}.")
    if len(lacking):
        warnings.warn(f"--metadata lacks {len(lacking):,} sample(s): {listed(lacking, 4)}.", stacklevel=2)
    return table.set_axis(ids).reindex(tables.ids).reset_index(drop=True)


def annotated_source(arguments: Namespace) -> Path:
    """Find the file of which `--annotated` is to be a copy.

    :param arguments: the parsed command line.
    :return: the one view's file of its kind.
    """
    suffix = arguments.annotated.suffix.lower()
    paths = {split_address(address)[0] for _, address in arguments.view}
    sources = [path for path in paths if path.suffix.lower() == suffix]
    if len(sources) != 1:
        raise ValueError(f"--annotated copies the {suffix} file among the views, but there are {len(sources)}.")
    return sources[0]


def write_annotated(arguments: Namespace, lvm: "DeepGPLVM", factors: pd.DataFrame) -> None:
    """Write the copy, with the results in its `obsm`, `varm` and `uns`.

    :param arguments: the parsed command line.
    :param lvm: the fitted model.
    :param factors: the rows' positions, by their ids; or in the file's order, if they have none.
    """
    from mvdgp_tf.analysis.latent.annotation import annotate

    source = annotated_source(arguments)
    data = read_hdf5(str(source), source, _options(arguments))
    if not isinstance(factors.index, pd.RangeIndex):
        factors = factors.reindex(_ids_of(data.obs, arguments.id))
    annotate(data, factors.set_axis(data.obs_names), lvm.loadings_, lvm.variance_explained_, "gplvm")
    with atomic_path(arguments.annotated) as draft, warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        data.write(draft)


def _ids_of(obs: pd.DataFrame, id_column: str | None) -> pd.Index:
    return pd.Index(obs.get(id_column, obs.index)).astype(str)


def _options(arguments: Namespace) -> ReadOptions:
    return ReadOptions(
        decimal=arguments.decimal, max_bytes=arguments.max_bytes or MAX_BYTES, encoding=arguments.encoding
    )
