"""scikit-learn's checks, on the default model. Only its stages that learn by gradient are cut short."""

from types import SimpleNamespace

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from mvdgp_tf import MvDGPClassifier, MvDGPRegressor
from mvdgp_tf.estimators import base
from mvdgp_tf.learners.dnn import training
from mvdgp_tf.recipes.choice import choose_recipe
from mvdgp_tf.recipes.running.checkpoints import data_fingerprint

SHORT = {"epochs": 1}
REASON = "a row of weight 2 is not two rows: inducing points, scalers and each row's noise depend on the rows"
CANNOT_APPLY = {f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")}
NEEDS_ITS_OWN_FITS = ("check_fit_idempotent",)


@pytest.fixture(scope="module")
def remembering_recipe():
    """The checks fit some 300 times, but most pose an earlier problem again, in another container or dtype."""
    results = {}

    def choose(problem, options):
        recipe = choose_recipe(problem, options)
        key = (data_fingerprint(problem.source), problem.head_class, repr(problem.class_weight), options.fingerprint())

        def fit(problem, callbacks):
            if key not in results:
                results[key] = recipe.fit(problem, callbacks)
            return results[key]

        return SimpleNamespace(fit=fit)

    return choose


@pytest.mark.usefixtures("eager")
@parametrize_with_checks([MvDGPClassifier(**SHORT), MvDGPRegressor(**SHORT)])
def test_estimator_checks(estimator, check, remembering_recipe, monkeypatch):
    if check.func.__name__ in CANNOT_APPLY:
        pytest.xfail(REASON)
    monkeypatch.setattr(training, "_LEAST_STEPS", 1)  # of the DNN, which the checks with 300 rows get
    if check.func.__name__ not in NEEDS_ITS_OWN_FITS:
        monkeypatch.setattr(base, "choose_recipe", remembering_recipe)
    check(estimator)
