import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from mvdgp_tf import MvDGPClassifier, MvDGPRegressor

# The checks fit some 300 times, so the models are the smallest that learn their data.
SMALL = {"view_layers": (), "shared_layers": (), "num_inducing": 12, "epochs": 1, "batch_size": 512}
LEARNING = ("check_classifiers_train", "check_regressors_train", "check_classifiers_classes")
REASON = "a row of weight 2 is not two rows: inducing points, scalers and each row's noise depend on the rows"
CANNOT_APPLY = {f"check_sample_weight_equivalence_on_{kind}_data": REASON for kind in ("dense", "sparse")}


@pytest.mark.usefixtures("eager")
@parametrize_with_checks(
    [MvDGPClassifier(**SMALL, pretrain=False), MvDGPRegressor(**SMALL, pretrain=False)],
    expected_failed_checks=lambda estimator: CANNOT_APPLY,
)
def test_estimator_checks(estimator, check):
    if check.func.__name__ in LEARNING:
        estimator = type(estimator)(**SMALL | {"dnn_epochs": 15})
    check(estimator)
