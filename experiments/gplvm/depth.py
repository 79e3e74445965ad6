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

SETS = ("mfeat pixels", "motion capture", "gas_drift")
SHAPE: dict[str, Any] = {"n_components": 5, "num_inducing": 40}
# Two layers have a third stage, so one layer gets longer ones: both take as many steps.
LAYERS: dict[str, dict[str, Any]] = {"one": {"epochs": 24}, "auto": {"hidden_layers": "auto", "epochs": 16}}
TRAINING_ROWS = 1500
TEST_ROWS = 500
HIDDEN_SHARE = 0.2


def split(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Random rows. Those of motion capture are all from the training clips."""
    if name == "motion capture":
        x = pd.concat(load_mocap()).to_numpy()
    elif name == "gas_drift":
        x = pd.concat(cohorts.load(cohorts.default_folder() / name)[0], axis=1).to_numpy(float)
    else:
        x = np.asarray(load_mfeat().views["pix"], float)
    x = np.random.default_rng(0).permutation(x)
    return x[:TRAINING_ROWS], x[TRAINING_ROWS : TRAINING_ROWS + TEST_ROWS]


def errors(name: str, layers: str) -> dict[str, Any]:
    """The mean squared error of the hidden cells, each as a share of its column's variance."""
    train, test = split(name)
    hidden = (np.random.default_rng(1).random(test.shape) < HIDDEN_SHARE) & (np.ptp(train, axis=0) > 0)
    variances = np.broadcast_to(train.var(0), test.shape)[hidden]
    lvm = DeepGPLVM(**SHAPE, **LAYERS[layers]).fit(train)
    result: dict[str, Any] = {"chosen": len(lvm.hidden_layers_) + 1}
    for title, robust in (("error", True), ("decoder alone", False)):
        filled = lvm.set_params(robust=robust).impute(np.where(hidden, np.nan, test))
        result[title] = np.mean((filled - test)[hidden] ** 2 / variances)
    return result


def main() -> None:
    records = Records("depth")
    for name in SETS:
        for layers in LAYERS:
            records.once({"set": name, "layers": layers}, errors, name, layers)
    print(markdown(pd.DataFrame(records.rows)))


if __name__ == "__main__":
    main()
