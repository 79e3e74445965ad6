"""A panel of 10 columns beside the lasso's. Every method chooses its columns inside each of five folds."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler

from experiments.leaderboard import sets
from experiments.records import Records, markdown
from mvdgp_tf import MvDGPClassifier

SETS = ("ibd_franzosa", "surgical_infection", "crc_sinha", "cll")
SIZE = 10
_HALVINGS = 10  # of the range in which the lasso's penalty is sought


def _scores(y: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    ranking = probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities
    return {"auc": roc_auc_score(y, ranking, multi_class="ovr"), "log_loss": log_loss(y, probabilities)}


def _lasso(x: np.ndarray, y: np.ndarray) -> tuple[OneVsRestClassifier, np.ndarray]:
    """The least penalised logistic lasso that reads at most `SIZE` columns, and those columns."""
    low, high = np.log([1e-3, 1.0])
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        one = LogisticRegression(penalty="l1", C=np.exp(middle), solver="liblinear", intercept_scaling=100)
        model = OneVsRestClassifier(one.set_params(random_state=0)).fit(x, y)
        columns = np.flatnonzero(np.any([part.coef_[0] for part in model.estimators_], 0))
        if len(columns) <= SIZE:
            low = middle
            best = (model, columns)
        else:
            high = middle
    return best


def lassos(data: sets.Data, train: np.ndarray, test: np.ndarray) -> dict[str, Any]:
    """The lasso on standardised columns and on normal scores; each as it is, and refitted with a tuned ridge."""
    table = pd.get_dummies(pd.concat(map(pd.DataFrame, data.views.values()), axis=1, ignore_index=True), dtype=float)
    cells = table.to_numpy(float)
    normal = QuantileTransformer(n_quantiles=len(train), output_distribution="normal")
    scalings: dict[str, list[TransformerMixin]] = {"lasso": [], "lasso on ranks": [normal]}
    scores = {}
    for name, steps in scalings.items():
        x = make_pipeline(SimpleImputer(strategy="median"), *steps, StandardScaler()).fit(cells[train]).transform(cells)
        model, columns = _lasso(x[train], data.y[train])
        refitted = LogisticRegressionCV(scoring="neg_log_loss").fit(x[train][:, columns], data.y[train])
        scores[name] = _scores(data.y[test], model.predict_proba(x[test]))
        scores[f"{name}, refitted"] = _scores(data.y[test], refitted.predict_proba(x[test][:, columns]))
    return scores


def measure(name: str, fold: int) -> dict[str, Any]:
    data = sets.load(name, sets.default_folder())
    train, test = data.folds()[fold]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = MvDGPClassifier(max_columns=SIZE).fit(data.take(train).views, data.y[train])
        ours = _scores(data.y[test], model.predict_proba(data.take(test).views))
        return {"scores": {"MvDGP": ours, **lassos(data, train, test)}}


def main() -> None:
    records = Records("study_panel")
    runs = [
        records.once({"set": name, "fold": fold}, measure, name, fold) for name in SETS for fold in range(sets.FOLDS)
    ]
    lines = [{"set": run["set"], "method": method, **own} for run in runs for method, own in run["scores"].items()]
    for score in ("auc", "log_loss"):
        table = pd.DataFrame(lines).pivot_table(score, "method", "set", sort=False)
        print(markdown(table.assign(mean=table.mean(axis=1)).round(3).rename_axis(score).reset_index()), end="\n\n")


if __name__ == "__main__":
    main()
