import pytest

import mvdgp_tf
from tests.helpers import run_python


def test_importing_the_package_and_its_data_modules_does_not_import_tensorflow():
    modules = "mvdgp_tf, mvdgp_tf.data.sources, mvdgp_tf.data.datasets, mvdgp_tf.data.tables"
    assert run_python("-c", f"import sys, {modules}; print('tensorflow' in sys.modules)").strip() == "False"


def test_what_an_export_needs_to_predict_imports_no_tensorflow_plots_or_baselines():
    heavy = {"tensorflow", "matplotlib", "jinja2", "sklearn.ensemble"}
    code = f"import sys, mvdgp_tf.outcomes, mvdgp_tf.cli.predict; print(sys.modules.keys() & {heavy})"
    assert run_python("-c", code).strip() == "set()"


def test_the_public_names_are_these_and_resolve():
    expected = {"MvDGP", "MvDGPClassifier", "MvDGPRegressor", "DeepGPLVM", "pretrain", "load"}
    expected |= {"MvDGPSurvival", "Views", "cross_validate", "UnfamiliarRowsWarning", "within_groups"}
    assert set(mvdgp_tf.__all__) == expected | {"FusedGPLayer", "ViewConcatenate", "TensorBoard", "stream_shards"}
    assert all(getattr(mvdgp_tf, name).__name__ == name for name in mvdgp_tf.__all__)
    with pytest.raises(AttributeError, match="no attribute 'Nothing'"):
        mvdgp_tf.Nothing  # noqa: B018


def test_an_error_inside_a_lazy_import_is_not_reported_as_a_missing_name(monkeypatch):
    monkeypatch.setattr(mvdgp_tf, "import_module", lambda name: name.broken)
    with pytest.raises(ImportError, match="no attribute 'broken'"):
        from mvdgp_tf import MvDGP  # noqa: F401


def test_no_class_is_more_than_two_steps_from_a_keras_model():
    from mvdgp_tf.keras import keras

    for name in mvdgp_tf.__all__:
        getattr(mvdgp_tf, name)
    ours = [kind for kind in keras.Model.__subclasses__() if kind.__module__.startswith("mvdgp_tf")]
    children = [child for kind in ours for child in kind.__subclasses__()]
    assert len(ours) == 1 and len(children) >= 4
    assert [kind for child in children for kind in child.__subclasses__() if "mvdgp_tf." in kind.__module__] == []
