import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score

from mvdgp_tf import MvDGPClassifier, MvDGPRegressor, load
from tests.helpers import QUICK

pytestmark = pytest.mark.usefixtures("eager")
COLUMNS = {"a": slice(0, 3), "b": slice(3, 5)}


def test_model_selection_works_with_view_columns(views, labels):
    X, model = np.hstack(list(views.values())), MvDGPClassifier(**QUICK | {"view_layers": ()}, view_columns=COLUMNS)
    assert cross_val_score(model, X, labels, cv=4).mean() > 0.75
    search = GridSearchCV(model, {"num_inducing": [6, 12]}, cv=2, scoring="neg_log_loss").fit(X, labels)
    assert search.best_score_ > np.log(0.5) and search.best_estimator_.model_.view_names == ["a", "b"]


def test_a_fitted_classifier_is_saved_pickled_and_copied_whole(views, labels, tmp_path):
    frame = pd.DataFrame(np.hstack(list(views.values())), columns=list("pqrst")).assign(kind=["x", "y"] * 20)
    y, columns = np.array([-7, 10**12])[labels], {"first view": ["p", "q", "kind"], "b": slice(2, 5)}
    fitted = MvDGPClassifier(**QUICK, view_columns=columns).fit(frame, y)
    fitted.save(tmp_path / "model.keras")
    for twin in (load(tmp_path / "model.keras"), pickle.loads(pickle.dumps(fitted)), copy.deepcopy(fitted)):
        assert twin.get_params() == fitted.get_params() and twin.history_ == fitted.history_
        assert twin.model_.schemas == fitted.model_.schemas
        np.testing.assert_array_equal(twin.classes_, fitted.classes_, strict=True)
        np.testing.assert_array_equal(twin.predict_proba(frame[frame.columns[::-1]]), fitted.predict_proba(frame))
    assert not hasattr(clone(fitted), "model_")


def test_a_regressor_answers_in_the_units_and_shape_of_y(views, tmp_path):
    y = views["a"][:, 0]
    mean, std = MvDGPRegressor(**QUICK).fit(views, y).predict(views, return_std=True)
    MvDGPRegressor(**QUICK).fit(views, 1e12 + 1e9 * y[:, None]).save(tmp_path / "model.keras")
    scaled = load(tmp_path / "model.keras")
    big_mean, big_std = scaled.predict(views, return_std=True)
    assert mean.shape == std.shape == (40,) and big_mean.shape == big_std.shape == (40, 1)
    np.testing.assert_allclose([(big_mean[:, 0] - 1e12) / 1e9, big_std[:, 0] / 1e9], [mean, std], atol=1e-5)
    total, aleatoric, epistemic = scaled.predict_uncertainty(views)
    np.testing.assert_allclose([total, aleatoric + epistemic], [big_std**2] * 2)


@pytest.mark.parametrize(
    "change",
    [
        lambda b: np.ones_like(b),
        lambda b: np.tile(b[:2], (20, 1)),
        lambda b: b > 0,
        lambda b: (10 * b).astype(np.int8),
        lambda b: 1e12 * b,
        lambda b: 1e12 + b,
        lambda b: sparse.csr_array(np.kron(b > 1, np.eye(60)[:1])),
    ],
)
def test_awkward_views_simply_work_with_more_inducing_points_than_rows(views, change):
    views, y = {"a": views["a"], "b": change(views["b"])}, views["a"][:, 0] > 0
    settings = QUICK | {"num_inducing": 128, "dtype": "float32", "dnn_epochs": 30}
    assert MvDGPClassifier(**settings).fit(views, y).score(views, y) > 0.8


@pytest.mark.parametrize(
    ("estimator", "rows", "y", "message"),
    [
        (MvDGPClassifier(), 0, [], "View 'a' has no rows"),
        (MvDGPClassifier(), 4, ["x"] * 4, r"only one class, \['x'\]"),
        (MvDGPClassifier(), 4, [0.5, 1, 2, 3], "Use MvDGPRegressor"),
        (MvDGPClassifier(likelihood="bernoulli"), 4, [0, 1, 2, 0], "3 classes"),
        (MvDGPClassifier(pretrain="yes"), 4, [0, 1, 1, 0], "pretrain must be one of"),
        (MvDGPClassifier(batch_size=0), 4, [0, 1, 1, 0], "batch_size must be"),
        (MvDGPRegressor(), 4, [np.nan] * 4, "y is NaN in every row"),
        (MvDGPRegressor(), 4, list("abcd"), "y must be numeric"),
    ],
)
def test_bad_input_is_refused_with_its_cause(views, estimator, rows, y, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit({name: view[:rows] for name, view in views.items()}, y)
    assert not hasattr(estimator, "model_")
