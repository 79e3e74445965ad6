"""How well two latent dimensions separate the three regimes of the oil flow data, which no model is shown.

python -m experiments.oil_flow
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

from experiments.records import RESULTS, Records, markdown
from mvdgp_tf import DeepGPLVM
from mvdgp_tf.data.datasets import load_oil_flow

SEEDS = range(3)


def neighbour_errors(points: np.ndarray, labels: np.ndarray) -> int:
    """How many points have a nearest neighbour of another class."""
    nearest = NearestNeighbors(n_neighbors=1).fit(points).kneighbors(return_distance=False)[:, 0]
    return int((labels[nearest] != labels).sum())


def ours(x: np.ndarray, labels: np.ndarray, seed: int, picture: Path | None) -> dict[str, float]:
    began = time.process_time()
    lvm = DeepGPLVM(10, random_state=seed).fit(x)
    seconds, order = time.process_time() - began, np.argsort(-lvm.relevance_)
    if picture is not None:
        lvm.plot_latent_space(labels).savefig(picture, dpi=90)
    return {
        "errors": neighbour_errors(lvm.embedding_[:, order[:2]], labels),
        "errors in three dimensions": neighbour_errors(lvm.embedding_[:, order[:3]], labels),
        "bound": -lvm.history_["loss"][-1],
        "cpu seconds": seconds,
    }


def main() -> None:
    views, labels = load_oil_flow()
    x, records = views["x"], Records("oil_flow")
    records.once({"model": "PCA"}, lambda: {"errors": neighbour_errors(PCA(2).fit_transform(x), labels)})
    for seed in SEEDS:
        picture = None if seed else RESULTS / "oil_flow.png"
        records.once({"model": "DeepGPLVM", "seed": seed}, ours, x, labels, seed, picture)
    print(markdown(pd.DataFrame(records.rows)))


if __name__ == "__main__":
    main()
