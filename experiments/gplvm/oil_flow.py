"""How well two latent dimensions separate the three regimes of the oil flow data, which no model is shown.

python -m experiments.gplvm.oil_flow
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

SEEDS = {2: range(3), 10: range(1)}  # by n_components


def neighbour_errors(points: np.ndarray, labels: np.ndarray) -> int:
    """How many points have a nearest neighbour of another class."""
    nearest = NearestNeighbors(n_neighbors=1).fit(points).kneighbors(return_distance=False)[:, 0]
    return int((labels[nearest] != labels).sum())


def ours(x: np.ndarray, labels: np.ndarray, components: int, seed: int, picture: Path | None) -> dict[str, float]:
    began = time.process_time()
    lvm = DeepGPLVM(components, random_state=seed).fit(x)
    seconds = time.process_time() - began
    order = np.argsort(-lvm.relevance_)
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
    x = views["x"]
    records = Records("oil_flow")
    records.once({"model": "PCA"}, lambda: {"errors": neighbour_errors(PCA(2).fit_transform(x), labels)})
    records.once({"model": "all 12 columns"}, lambda: {"errors": neighbour_errors(x, labels)})
    for components, seeds in SEEDS.items():
        for seed in seeds:
            picture = RESULTS / "oil_flow.png" if (components, seed) == (2, 0) else None
            key = {"model": f"DeepGPLVM({components})", "seed": seed}
            records.once(key, ours, x, labels, components, seed, picture)
    print(markdown(pd.DataFrame(records.rows)))


if __name__ == "__main__":
    main()
