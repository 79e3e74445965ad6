import pytest

import mvdgp_tf
from tests.helpers import run_python


def test_importing_the_package_and_its_data_modules_does_not_import_tensorflow():
    modules = "mvdgp_tf, mvdgp_tf.data.sources, mvdgp_tf.data.datasets, mvdgp_tf.data.tables"
    assert run_python("-c", f"import sys, {modules}; print('tensorflow' in sys.modules)").strip() == "False"


def test_the_public_names_are_these_and_resolve():
    expected = {"MvDGP", "MvDGPClassifier", "MvDGPRegressor", "DeepGPLVM", "pretrain", "load"}
    assert set(mvdgp_tf.__all__) == expected | {"FusedGPLayer", "ViewConcatenate", "TensorBoard", "stream_shards"}
    assert all(getattr(mvdgp_tf, name).__name__ == name for name in mvdgp_tf.__all__)
    with pytest.raises(AttributeError, match="no attribute 'Nothing'"):
        mvdgp_tf.Nothing  # noqa: B018
