"""Regression with a jump or a kink: the defaults beside a shallow exact GP.

python -m experiments.paper.jumps
"""

import argparse
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

from experiments.records import Records, markdown
from mvdgp_tf import MvDGPRegressor

# Each function's number of columns, its noise, and the function of x in [-1, 1].
FUNCTIONS: dict[str, tuple[int, float, Callable[[np.ndarray], np.ndarray]]] = {
    "step": (1, 0.05, lambda x: 1.0 * (x[:, 0] > 0.1)),
    "wave with a jump": (1, 0.1, lambda x: np.sin(3 * x[:, 0]) + 2.0 * (x[:, 0] > -0.2)),
    "kink": (1, 0.02, lambda x: np.abs(x[:, 0] - 0.2)),
    "jump, two views": (4, 0.1, lambda x: np.sign(x[:, 0]) + 0.5 * x[:, 2]),
    "kink, two views": (4, 0.05, lambda x: np.abs(x[:, 0] + x[:, 2])),
}
TEST_ROWS = 1000


def draw(name: str, rows: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    width, noise, function = FUNCTIONS[name]
    generator = np.random.default_rng([seed, rows])
    x = generator.uniform(-1, 1, (rows + TEST_ROWS, width))
    y = function(x) + noise * generator.standard_normal(len(x))
    return x[:rows], y[:rows], x[rows:], y[rows:]


def as_views(x: np.ndarray) -> list[np.ndarray]:
    return [x] if x.shape[1] == 1 else np.split(x, 2, axis=1)


def exact_gp_densities(x: np.ndarray, y: np.ndarray, test_x: np.ndarray, test_y: np.ndarray) -> np.ndarray:
    kernel = ConstantKernel() * RBF(np.ones(x.shape[1])) + WhiteKernel(0.1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # an irrelevant column's lengthscale reaches its bound
        gp = GaussianProcessRegressor(kernel, normalize_y=True, n_restarts_optimizer=3, random_state=0).fit(x, y)
    return stats.norm.logpdf(test_y, *gp.predict(test_x, return_std=True))


def compare(name: str, rows: int, seed: int) -> dict[str, float]:
    x, y, test_x, test_y = draw(name, rows, seed)
    model = MvDGPRegressor(random_state=seed).fit(as_views(x), y)
    ours = model.log_density(as_views(test_x), test_y)
    exact = exact_gp_densities(x, y, test_x, test_y)
    mean, std = model.predict(as_views(test_x), return_std=True)
    return {
        "mean": ours.mean(),
        "GP's mean": exact.mean(),
        "median": np.median(ours),
        "median as a Gaussian": np.median(stats.norm.logpdf(test_y, mean, std)),
        "GP's median": np.median(exact),
        "coverage": np.mean(np.abs(test_y - mean) < 1.96 * std),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[60, 300])
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102], help="lower ones were used in tuning")
    arguments = parser.parse_args()
    records = Records("jumps")
    for seed in arguments.seeds:
        for name in FUNCTIONS:
            for rows in arguments.rows:
                records.once({"function": name, "rows": rows, "seed": seed}, compare, name, rows, seed)
    table = pd.DataFrame(records.rows).drop(columns="seed").groupby(["function", "rows"], sort=False).mean()
    print(markdown(table.round(2).reset_index()))


if __name__ == "__main__":
    main()
