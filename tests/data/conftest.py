import os
from pathlib import Path

import pytest

from mvdgp_tf.data.datasets import sources


@pytest.fixture
def data_dir(monkeypatch):
    """The folder of real data. A test skips without it, or without a file in it, and never downloads."""
    folder = os.environ.get("MVDGP_DATA_DIR")
    if not folder:
        pytest.skip("MVDGP_DATA_DIR is not set")
    monkeypatch.setattr(
        sources.pooch, "retrieve", lambda url, *_, **__: pytest.skip(f"MVDGP_DATA_DIR has no copy of {url}")
    )
    return Path(folder)
