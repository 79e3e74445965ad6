import contextlib
import io
import shlex
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from mvdgp_tf.cli import main

TINY = "--epochs 5 --set dnn_epochs=20 --set num_inducing=8"


class Result(NamedTuple):
    status: int
    out: str
    err: str


class Folder:
    """A folder of files, in which commands run."""

    def __init__(self, path):
        self.path = path

    def __truediv__(self, name):
        return self.path / name

    def run(self, line):
        out, err = io.StringIO(), io.StringIO()
        with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            patch.chdir(self.path)
            try:
                status = main(shlex.split(line))
            except SystemExit as stop:
                status = stop.code
        return Result(status, out.getvalue(), err.getvalue())

    def succeed(self, line):
        result = self.run(line)
        assert result.status == 0, result.err
        return result

    def fit(self, line):
        return self.succeed(f"fit {line} {TINY}")

    def error(self, line):
        """The one line that a failing command ends with."""
        result = self.run(line)
        assert result.status != 0
        assert "Traceback" not in result.err
        last = result.err.splitlines()[-1]
        assert last.startswith("mvdgp: error: ")
        return last


def write_patients(path):
    """60 patients in files that are ordered differently; the first five have no scan."""
    generator = np.random.default_rng(0)
    ids, codes = [f"{number:03}" for number in range(60)], np.arange(60) % 3
    blood = pd.DataFrame({"id": ids, "iron": 3 * codes + generator.normal(size=60), "salt": generator.normal(size=60)})
    blood["group"], blood["ward"] = generator.choice(["A", "B"], 60), generator.choice(["01", "02"], 60)
    scan = pd.DataFrame({"id": ids, "volume": codes + generator.normal(size=60)})
    outcome = pd.DataFrame({"id": ids, "outcome": np.array(["<script>", "=1+1", "07"])[codes]})
    blood.to_csv(path / "blood.csv", index=False, sep=";", decimal=",")
    scan[5:][::-1].to_csv(path / "scan.csv", index=False)
    outcome.sample(frac=1, random_state=0).to_csv(path / "outcome.csv", index=False)
    return Folder(path)


@pytest.fixture
def patients(tmp_path):
    return write_patients(tmp_path)


@pytest.fixture(scope="module")
def shared_patients(tmp_path_factory):
    return write_patients(tmp_path_factory.mktemp("patients"))
