"""Records a release's default models: `python -m tests.compatibility.record_defaults FOLDER`, with it installed."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from tests.compatibility import record

ROWS = 30
TIMES = [0.5, 2.0, 5.0, 20.0]
MODELS = ("classes", "two_classes", "numbers", "labels", "survival", "text", "guided")


def data():
    """Views with categories that are rare or hold dates, a missing view and a NaN cell; and their signal."""
    x = np.random.RandomState(0).normal(size=(ROWS, 5))
    signal = x[:, 0] + x[:, 3]
    colour = np.where(x[:, 2] > 0, "red", "green").astype(object)
    colour[:2] = "mauve", "Red"
    visit = np.resize(["2021-03-04", "2021-03-05", "2021-04-01"], ROWS)
    look = pd.DataFrame({"colour": colour, "visit": visit, "sample_id": np.arange(ROWS), "shine": x[:, 3]})
    size = np.exp(x[:, :2])
    size[:3] = np.nan
    size[5, 1] = np.nan
    return {"size": size, "look": look}, signal


def notes(signal):
    generator = np.random.RandomState(1)
    fillers = generator.choice(["the", "blue", "dress", "café", "fits", "很好看"], (ROWS, 3))
    verdicts = np.where(signal > 0, "lovely", "awful")
    return [f"{' '.join(words)} {verdicts[row]} once{row}" for row, words in enumerate(fillers)]


def views_of(name):
    views, signal = data()
    return {"size": views["size"], "note": notes(signal)} if name == "text" else views


def fit(name):
    from mvdgp_tf import MvDGPClassifier, MvDGPRegressor, MvDGPSurvival

    _, signal = data()
    generator = np.random.RandomState(2)
    fruit = np.array(["fig", "pear", "plum"])[np.digitize(signal, [-0.5, 0.5])]
    amounts = pd.DataFrame({"weight": 10 + 3 * signal, "price": generator.normal(-signal)})
    labels = pd.DataFrame({"ripe": signal > 0, "sweet": generator.normal(signal) > 0.5}).astype(float)
    labels.iloc[::7, 1] = np.nan
    events = pd.DataFrame({"time": 1 + generator.exponential(5 * np.exp(-signal)), "event": np.arange(ROWS) % 4 > 0})
    estimator, y = {
        "classes": (MvDGPClassifier(class_weight="balanced"), fruit),
        "two_classes": (MvDGPClassifier(), signal > 0),
        "numbers": (MvDGPRegressor(), amounts),
        "labels": (MvDGPClassifier(), labels),
        "survival": (MvDGPSurvival(), events),
        "text": (MvDGPClassifier(encoders={"note": "text"}), signal > 0),
        "guided": (MvDGPRegressor(view_layers=(2,), num_inducing=4, epochs=4, early_stopping=True), signal),
    }[name]
    return estimator.fit(views_of(name), y)


def answers(name, model):
    views = views_of(name)
    found = {
        "prediction": model.predict(views),
        "uncertainty": np.array(model.predict_uncertainty(views)),
        "one_view": np.array(model.predict_uncertainty({"size": views["size"]})),
        "conflict": model.view_conflict(views).to_numpy(),
        "value": model.view_value(views).to_numpy(),
    }
    if hasattr(model, "predict_proba"):
        found["probabilities"] = model.predict_proba(views)
        found["sets"] = model.predict_set(views, 0.7)
    if hasattr(model, "predict_interval"):
        found["intervals"] = np.array(model.predict_interval(views, 0.7))
    if hasattr(model, "predict_survival"):
        found["curves"] = model.predict_survival(views, TIMES)
    return found


def main(folder):
    expected = {}
    for name in MODELS:
        model = fit(name)
        assert model.model_.propagation == ("samples" if name == "guided" else "moments")
        model.save(folder / f"{name}.keras")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        expected |= {f"{name}/{key}": values for key, values in answers(name, model).items()}
        if name == "classes":
            model.export(folder / "classes.onnx")
        if name == "guided":
            model.model_.save_weights(folder / "guided_weights")  # in TensorFlow's own format
    np.savez_compressed(folder / "expected.npz", **expected)
    (folder / "interface.json").write_text(json.dumps(record.interface(), separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
