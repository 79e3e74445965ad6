import os

import numpy as np
import pytest

from experiments import records, tables
from experiments.methods import concatenation


@pytest.mark.usefixtures("eager")
@pytest.mark.skipif("MVDGP_DATA_DIR" not in os.environ, reason="needs the public data sets in MVDGP_DATA_DIR")
def test_the_tables_quick_mode_runs_and_resumes(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(records, "RESULTS", tmp_path)
    command = ["--quick", "--methods", "PreMvDGP", "DNN", "DSVI-DGP-V2", "SGHMC-DGP-Con", "logistic", "RBF SVM"]
    tables.main(command)
    table = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| Cornell")]
    assert len(table) == 6 and table[0].startswith("| Cornell | PreMvDGP | 1 |") and table[0].endswith("| 84.4 |")

    monkeypatch.setattr(tables, "run", lambda *_: pytest.fail("a finished run was repeated"))
    tables.main(command)
    assert capsys.readouterr().out.splitlines()[2:] == table


def test_the_baselines_see_each_view_with_a_mean_squared_row_norm_of_one(views):
    views["b"] = np.where(views["b"] > 1, 5.0, 0.0)
    joined = concatenation(views)(views)
    assert [np.square(part).sum(1).mean() for part in np.split(joined, [3], axis=1)] == pytest.approx([1, 1])
