"""The time and peak memory of a default fit, each in a new process. Importing TensorFlow is not counted.

python -m experiments.fit_times
"""

import time

import pandas as pd

from experiments import classification
from experiments.records import Records, in_new_process, markdown, peak_memory
from mvdgp_tf import MvDGPClassifier


def measure(task: str) -> dict[str, float]:
    views, y, test_views, test_y = classification.split(*classification.load(task), repeat=0, fold=0)
    started = time.perf_counter()
    model = MvDGPClassifier().fit(views, y)
    seconds = time.perf_counter() - started
    return {
        "rows": len(y),
        "seconds": seconds,
        "accuracy": 100 * model.score(test_views, test_y),
        "peak MB": peak_memory(),
    }


def main() -> None:
    records = Records("fit_times")
    rows = [records.once({"task": task}, in_new_process, measure, task) for task in ("Wisconsin", "MFeat", "Ads")]
    print(markdown(pd.DataFrame(rows).round(1)))


if __name__ == "__main__":
    main()
