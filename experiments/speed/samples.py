"""How far the guided model's probabilities are from those of 1,024 samples: with fewer placed draws, and random ones.

python -m experiments.speed.samples
"""

from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

from experiments.paper import classification
from experiments.records import Records, markdown
from mvdgp_tf import MvDGPClassifier
from mvdgp_tf.engine.draws import fixed_draws

TRAINING_ROWS = {"MFeat": 600, "C-1": 6000}


def random_draws(samples: int, width: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((samples, 1, width))


def errors(task: str) -> dict[str, Any]:
    """The mean, over 300 other rows and three seeds, of a row's largest difference in probability."""
    views, y = classification.load(task)
    train, other = np.split(np.random.default_rng(0).permutation(len(y)), [TRAINING_ROWS[task]])
    model = MvDGPClassifier(pretrain="closed_form").fit(classification.take(views, train), y[train]).model_
    model.compile(run_eagerly=True)
    rows = classification.take(views, other[:300])
    default = model.prediction_samples

    def predicted(draws: Any, samples: int, seed: int) -> np.ndarray:
        model.prediction_samples = samples
        model.seed = seed
        model.runtime.cache.clear()
        with mock.patch("mvdgp_tf.models.mvdgp.fixed_draws", draws):
            return np.array([model.predict(given, 100) for given in (rows, dict(list(rows.items())[1:]))])

    many = predicted(fixed_draws, 1024, 0)
    results = {}
    choices = {"32 random": (random_draws, 32), "default": (fixed_draws, default)}
    for name, (draws, samples) in (choices | {f"{count} placed": (fixed_draws, count) for count in (8, 32)}).items():
        differences = [np.abs(predicted(draws, samples, seed) - many).max(2).mean(1) for seed in (1, 2, 3)]
        results[name], results[f"{name}, a view missing"] = np.mean(differences, 0)
    return results | {"default samples": default}


def main() -> None:
    rows = [Records("samples").once({"task": task}, errors, task) for task in TRAINING_ROWS]
    print(markdown(pd.DataFrame(rows).set_index("task").T.round(4).reset_index(names="draws")))


if __name__ == "__main__":
    main()
