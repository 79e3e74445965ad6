"""The sets whose views are texts or photographs. Every method gets the features of the package's own encoders."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from mvdgp_tf.data.encoders import encoded, fit_encoders

Views = dict[str, np.ndarray]

FILES = dict.fromkeys(["clothing_reviews", "clothing_reviews_minilm"], "clothing_reviews.csv.gz")
FILES["houses"] = "houses.zip"
_ENCODERS = {"text": "text", "frontal": "image", "kitchen": "image"}
_ENCODERS["minilm"] = "text:sentence-transformers/all-MiniLM-L6-v2"


def load(name: str, folder: Path) -> tuple[Views, np.ndarray]:
    if name != "houses":  # its column `rating` would give the answer away
        table = pd.read_csv(folder / FILES[name])
        facts = pd.get_dummies(table[["age", "positive_feedback_count", "division", "department", "class_name"]])
        text = "minilm" if name.endswith("minilm") else "text"
        views = {text: table[["title", "review"]].to_numpy(object), "table": facts.to_numpy(float)}
        return views, table["recommended"].to_numpy(int)
    with zipfile.ZipFile(folder / FILES[name]) as archive:
        table = pd.read_csv(archive.open("houses.csv"), dtype={"zipcode": str})
        views = {room: table[[room]].map(archive.read).to_numpy(object) for room in ("frontal", "kitchen")}
    facts = pd.get_dummies(table[["bedrooms", "bathrooms", "zipcode"]].assign(area=np.log(table["area"])))
    return views | {"table": facts.to_numpy(float)}, np.log(table[["price"]].to_numpy(float))


def as_numbers(train: Views, test: Views) -> list[Views]:
    """Both, through encoders that have seen only the first."""
    encoders = fit_encoders({name: _ENCODERS[name] for name, view in train.items() if view.dtype == object}, train)
    parts = (encoded(views, encoders) for views in (train, test))
    return [{name: x.toarray() if sparse.issparse(x) else x for name, x in views.items()} for views in parts]
