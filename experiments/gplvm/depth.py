"""One layer against two, in filling hidden cells of new rows, where five latent dimensions must bend to the data.

python -m experiments.gplvm.depth
"""

from typing import Any

import numpy as np
import pandas as pd

from experiments.leaderboard import cohorts
from experiments.records import Records, markdown
from mvdgp_tf import DeepGPLVM
from mvdgp_tf.data.datasets import load_mfeat, load_mocap

# The set, its training rows, and the epochs of a stage.
PROBLEMS = (
    ("mfeat pixels", 1500, 16),
    ("motion capture", 1500, 16),
    ("gas_drift", 1500, 16),
    ("motion capture", 6000, 24),
    ("gas_drift", 6000, 24),
)
SHAPE: dict[str, Any] = {"n_components": 5, "num_inducing": 40}
TEST_ROWS = 500
HIDDEN_SHARE = 0.2


def split(name: str, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Random rows. Those of motion capture are all from the training clips."""
    if name == "motion capture":
        x = pd.concat(load_mocap()).to_numpy()
    elif name == "gas_drift":
        x = pd.concat(cohorts.load(cohorts.default_folder() / name)[0], axis=1).to_numpy(float)
    else:
        x = np.asarray(load_mfeat().views["pix"], float)
    x = np.random.default_rng(0).permutation(x)
    return x[:rows], x[rows : rows + TEST_ROWS]


def errors(name: str, rows: int, epochs: int, layers: str) -> dict[str, Any]:
    """The mean squared error of the hidden cells, each as a share of its column's variance."""
    train, test = split(name, rows)
    hidden = (np.random.default_rng(1).random(test.shape) < HIDDEN_SHARE) & (np.ptp(train, axis=0) > 0)
    variances = np.broadcast_to(train.var(0), test.shape)[hidden]
    # Two layers have a third stage, so one layer gets longer ones: both take as many epochs.
    lvm = DeepGPLVM(epochs=3 * epochs // 2) if layers == "one" else DeepGPLVM(hidden_layers="auto", epochs=epochs)
    lvm.set_params(**SHAPE).fit(train)
    result: dict[str, Any] = {"chosen": len(lvm.hidden_layers_) + 1}
    for title, robust in (("error", True), ("decoder alone", False)):
        filled = lvm.set_params(robust=robust).impute(np.where(hidden, np.nan, test))
        result[title] = np.mean((filled - test)[hidden] ** 2 / variances)
    return result


def main() -> None:
    records = Records("depth")
    for name, rows, epochs in PROBLEMS:
        for layers in ("one", "auto"):
            records.once({"set": name, "rows": rows, "layers": layers}, errors, name, rows, epochs, layers)
    print(markdown(pd.DataFrame(records.rows)))


if __name__ == "__main__":
    main()
