import gc
import os

import numpy as np
import pytest
from hypothesis import Phase, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
if "PYTEST_XDIST_WORKER" in os.environ:
    # The workers already fill the cores, and thread pools that compete for them are slower than none.
    for variable in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable, "1")

# Importing TensorFlow and tracing make millions of lasting objects, which the collector would scan again and again.
gc.set_threshold(100_000)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, phases=[Phase.generate]
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that no worker is left alone with them at the end."""
    items.sort(key=lambda item: item.path.name not in ("test_distribute.py", "test_sklearn_checks.py"))


@pytest.fixture(autouse=True, scope="session")
def files_carry_no_graph():
    """Converting a model takes seconds, so only `tests/cli/test_start_up.py` lets a saved file carry its graph."""
    from mvdgp_tf.persistence import archive

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(archive, "MOST_BYTES_WITH_GRAPH", 0)
        yield


@pytest.fixture
def eager():
    """Skips tracing, which is most of the cost of a model that takes a few steps."""
    import tensorflow as tf

    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)


@pytest.fixture
def views():
    generator = np.random.default_rng(0)
    return {"a": generator.normal(size=(40, 3)), "b": generator.normal(size=(40, 2))}


@pytest.fixture
def labels(views):
    return (views["a"][:, 0] + views["b"][:, 1] > 0).astype(int)
