"""Loaders of the public data sets. They read `MVDGP_DATA_DIR`, and download what it lacks into a cache."""

from mvdgp_tf.data.datasets.benchmarks import (
    REGRESSION_SETS,
    WEBKB_SITES,
    Dataset,
    load_ads,
    load_covertype,
    load_mfeat,
    load_oil_flow,
    load_regression,
    load_webkb,
)
from mvdgp_tf.data.datasets.mocap import load_mocap, read_amc

__all__ = [
    "REGRESSION_SETS",
    "WEBKB_SITES",
    "Dataset",
    "load_ads",
    "load_covertype",
    "load_mfeat",
    "load_mocap",
    "load_oil_flow",
    "load_regression",
    "load_webkb",
    "read_amc",
]
