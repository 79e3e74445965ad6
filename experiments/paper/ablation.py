"""What each default is worth: the scores with that one choice undone.

python -m experiments.ablation
"""

from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from experiments.paper import classification, regression
from experiments.paper.classification import WEBKB, Views
from experiments.paper.methods import Predict
from experiments.records import Records, markdown
from mvdgp_tf.data.sources import as_source
from mvdgp_tf.models.plan import Schedule
from mvdgp_tf.training.recipe import Recipe

CLASSIFICATION: dict[str, dict[str, Any]] = {
    "defaults": {},
    "no pre-training": {"pretrain": False},
    "SVGPs by Adam": {"pretrain": "adam"},
    "no fine-tuning": {"epochs": 0},
    "untempered KL": {"kl_weight": 1.0},
    "linear mean": {"mean_function": "linear"},
    "full covariance": {"covariance": "full"},
    "no dropout in the DNN": {"dropout": 0.0, "input_dropout": 0.0, "view_dropout": 0.0},
}
REGRESSION: dict[str, dict[str, Any]] = {
    "defaults": {},
    "no pre-training": {"pretrain": False},
    "untempered KL": {"kl_weight": 1.0},
    "RBF kernel": {"kernel": "rbf"},
    "zero mean": {"mean_function": "zero"},
    "no hidden shared layer": {"shared_layers": ()},
}


def fit_classifier(options: dict[str, Any], views: Views, y: np.ndarray) -> Predict:
    """Through `Recipe`, since the estimators don't offer every field of the schedule."""
    model_options = {"likelihood": "softmax" if y.max() > 1 else "bernoulli", **options}
    pretrain = model_options.pop("pretrain", True)
    schedule = {item.name: model_options.pop(item.name, None) for item in fields(Schedule)}
    return Recipe(model_options, schedule, 0, pretrain).fit(as_source(views, y), None, True).model.predict


def classify(task: str, fold: int, options: dict[str, Any]) -> dict[str, Any]:
    split = classification.split(*classification.load(task), 0, fold)
    return classification.score_method(partial(fit_classifier, options), *split)


def main() -> None:
    classes, numbers = Records("ablation"), Records("ablation_regression")
    for fold in range(3):
        for variant, options in CLASSIFICATION.items():
            for task in (*WEBKB, "MFeat"):
                classes.once({"variant": variant, "task": task, "fold": fold}, classify, task, fold, options)
    for seed in range(2):
        for variant, options in REGRESSION.items():
            for name in ("concrete", "energy"):
                measure = partial(regression.measure, name, seed, **options)
                numbers.once({"variant": variant, "task": name, "fold": seed}, measure)
    for records, shown in ((classes, ["accuracy", "log loss"]), (numbers, ["log likelihood", "coverage"])):
        runs = pd.DataFrame(records.rows).replace({"task": dict.fromkeys(WEBKB, "WebKB")})
        table = runs.pivot_table(shown, "variant", "task", sort=False).round(3)
        print(markdown(table.set_axis([f"{task} {score}" for score, task in table.columns], axis=1).reset_index()))


if __name__ == "__main__":
    main()
