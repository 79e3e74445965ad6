"""The defaults on five regression sets, beside the scores of Hugh Salimbeni's two-layer deep GP.

python -m experiments.paper.regression
"""

import argparse
import time
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from experiments.paper.classification import Views, take
from experiments.records import Records, markdown
from mvdgp_tf import MvDGPRegressor
from mvdgp_tf.data import datasets

# Log likelihood and RMSE, from his bayesian_benchmarks repository and, for kin8nm, his Doubly-Stochastic-DGP demo.
REFERENCE = {
    "concrete": (-3.175, 5.955),
    "energy": (-0.721, 0.486),
    "power": (-2.790, 3.927),
    "kin8nm": (1.2913, 0.0661),
    "protein": (-2.846, 4.169),
}
SPLITS = dict.fromkeys(REFERENCE, 5) | {"kin8nm": 1, "protein": 1}


def split(name: str, seed: int) -> tuple[Views, np.ndarray, Views, np.ndarray]:
    """Seeds 0 to 4 are the reported ones. For kin8nm, seed 0 gives the reference's own split."""
    views, y = datasets.load_regression(name)
    if name == "kin8nm":
        train, test = np.split(np.random.RandomState(seed).permutation(len(y)), [int(0.9 * len(y))])
    else:
        train, test = train_test_split(np.arange(len(y)), test_size=0.1, random_state=seed)
    return take(views, train), y[train], take(views, test), y[test]


def measure(name: str, seed: int, **options: Any) -> dict[str, float]:
    views, y, test_views, test_y = split(name, seed)
    started = time.perf_counter()
    model = MvDGPRegressor(**options).fit(views, y)
    seconds = time.perf_counter() - started
    mean, std = model.predict(test_views, return_std=True)
    return {
        "log likelihood": model.log_density(test_views, test_y).mean(),
        "RMSE": np.sqrt(np.mean(np.square(mean - test_y))),
        "coverage": 100 * np.mean(np.abs(test_y - mean) < 1.96 * std),
        "seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=REFERENCE, default=list(REFERENCE))
    parser.add_argument("--splits", type=int, default=5, help="the most splits of a set to run")
    arguments = parser.parse_args()
    records = Records("regression")
    for name in arguments.sets:
        for seed in range(min(SPLITS[name], arguments.splits)):
            records.once({"set": name, "seed": seed}, measure, name, seed)
    table = pd.DataFrame(records.rows).drop(columns="seed").groupby("set", sort=False).mean()
    reference = pd.DataFrame(REFERENCE, index=["reference's log likelihood", "reference's RMSE"]).T
    print(markdown(table.join(reference).round(3).reset_index()))


if __name__ == "__main__":
    main()
