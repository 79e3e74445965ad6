"""What the command does without the libraries that are slow to import."""

import numpy as np
import pandas as pd
import pytest

from mvdgp_tf.cli import serve
from mvdgp_tf.persistence import archive
from tests.helpers import run_python

RUN = """
import sys
from mvdgp_tf.cli import main
print(main(sys.argv[1:]), sorted({'tensorflow', 'sklearn', 'scipy.stats', 'matplotlib', 'openpyxl'} & set(sys.modules)))
"""
VIEWS = "--view blood.csv --view scan.csv --id id"


def test_a_saved_model_predicts_the_same_from_the_graph_that_it_carries(patients, monkeypatch):
    pytest.importorskip("tf2onnx")
    monkeypatch.setattr(archive, "MOST_BYTES_WITH_GRAPH", 10**7)
    patients.succeed(f"fit {VIEWS} --target outcome.csv --epochs 1 --out model.keras")
    archive.write(patients / "plain.keras", *archive.read(patients / "model.keras"))
    patients.succeed(f"predict plain.keras {VIEWS} --out expected.csv")

    assert run_python("-c", RUN, *f"predict model.keras {VIEWS} --out out.csv".split(), cwd=patients.path) == "0 []\n"
    expected = pd.read_csv(patients / "expected.csv")
    pd.testing.assert_frame_equal(pd.read_csv(patients / "out.csv"), expected, atol=1e-6)
    assert np.isnan(expected["novelty_scan"]).sum() == 5
    export, _ = serve._open_saved(patients / "model.keras", debug=False)
    assert export.path.name == "model.keras"


def test_a_mistake_in_the_files_is_reported_before_anything_slow_is_imported(patients):
    line = f"fit {VIEWS} --target outcome.csv --target-column absent --out model.keras"
    assert run_python("-c", RUN, *line.split(), cwd=patients.path) == "1 []\n"
