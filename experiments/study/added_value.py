"""The added value's interval where the truth is known. Both further views are judged in one run, each on its own."""

import numpy as np
import pandas as pd

from experiments.records import Records, markdown
from mvdgp_tf import MvDGPClassifier, cross_validate

RUNS = 40
ROWS = 200
COLUMNS = 50
FOLDS = 3


def measure(seed: int) -> dict[str, dict[str, float]]:
    """Two of four clinical columns matter, and so do three columns of `real`."""
    generator = np.random.default_rng(seed)
    widths = {"clinical": 4, "real": COLUMNS, "noise": COLUMNS}
    views = {name: generator.normal(size=(ROWS, width)) for name, width in widths.items()}
    log_odds = views["clinical"][:, :2].sum(1) + 1.25 * views["real"][:, :3].sum(1)
    y = log_odds + generator.logistic(size=ROWS) > 0
    options = {"given": "clinical", "cv": FOLDS, "views_alone": False, "random_state": seed, "verbose": False}
    result = cross_validate(MvDGPClassifier(epochs=0, dnn_epochs=0), views, y, **options)
    return result.added_value_by_view.to_dict("index")


def main() -> None:
    records = Records("study_added_value")
    runs = [records.once({"seed": seed}, measure, seed) for seed in range(RUNS)]
    lines = []
    for view in ("noise", "real"):
        gains = pd.DataFrame([run[view] for run in runs])
        lines.append((view, round(gains["gain"].mean(), 3), (gains["lower"] > 0).sum(), (gains["upper"] < 0).sum()))
    print(markdown(pd.DataFrame(lines, columns=["View", "Mean gain", "Intervals above 0", "Below 0"])))


if __name__ == "__main__":
    main()
