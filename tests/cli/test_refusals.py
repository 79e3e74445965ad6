"""What the command settles before it needs a model."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse
from tqdm import tqdm

from mvdgp_tf.cli import console, fit, origin, task
from mvdgp_tf.data.tables import MAX_BYTES, Tables
from mvdgp_tf.persistence import archive

FIT = "fit --view blood.csv --view scan.csv --target outcome.csv --id id"
COMMANDS = ["demo", "fit", "compare", "predict", "evaluate", "report", "export", "serve"]


@pytest.fixture
def no_training(monkeypatch):
    def stop(debug):
        raise ValueError("training was reached")

    monkeypatch.setattr(task, "start_tensorflow", stop)


def test_help_imports_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mvdgp_tf", "--help"], capture_output=True, text=True, check=True
    )
    assert all(command in result.stdout for command in COMMANDS)
    assert "numpy" not in result.stderr and "tensorflow" not in result.stderr


def test_no_command_imports_tensorflow_before_it_is_muted():
    modules = ", ".join(f"mvdgp_tf.cli.{command}" for command in COMMANDS)
    code = f"import sys, {modules}; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_with_an_example(patients, command):
    assert f"example:\n  mvdgp {command}" in patients.succeed(f"{command} --help").out


def test_help_states_the_size_limit(patients):
    assert f"{MAX_BYTES >> 20}M" in patients.succeed("fit --help").out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "COMMAND"),
        (FIT, "--out"),
        (f"{FIT} --out m.keras --epochs 0", "a whole number from 1"),
        (f"{FIT} --out m.keras --max-bytes lots", "number of bytes"),
        (f"{FIT} --out m.keras --view =x.csv", "expected a name"),
        (f"{FIT} --out m.h5", "ends in .keras"),
        (f"{FIT} --out nowhere/m.keras", "folder nowhere does not exist"),
        (f"{FIT} --out m.keras --log-dir blood.csv", "Cannot write blood.csv"),
        (f"{FIT} --out m.keras --view absent.csv", "absent.csv does not exist"),
        (f"{FIT} --out m.keras --view blood=scan.csv", "Two views are called 'blood'"),
        (f"{FIT} --out m.keras --max-bytes 1K", "raise --max-bytes"),
        (f"{FIT} --out m.keras --encoding klingon", "Unknown encoding 'klingon'"),
        (f"{FIT} --out m.keras --samples scan=cols", "VIEW=columns"),
        (f"{FIT} --out m.keras --samples urine=columns", "no view 'urine'"),
        (f"{FIT} --out m.keras --columns urine=*", "no view 'urine'"),
        (f"{FIT} --out m.keras --columns blood=gene*", "no column like 'gene*'"),
        (f"{FIT} --out m.keras --drop gene*", "No file has a column like 'gene*'"),
        (f"{FIT} --out m.keras --text-column urine=ward", "the view 'urine'"),
        (f"{FIT} --out m.keras --text-column blood=bed", "no column 'bed'"),
        (f"{FIT} --out m.keras --task regression", "is not a plain number"),
        (f"{FIT} --out m.keras --holdout 0.001", "too few for --holdout"),
        ("fit --view blood.csv --view scan.csv --target blood.csv --target-column salt --out m.keras", "(--id)"),
        ("fit --view blood.csv --target blood.csv --target-column id --out m.keras", "too many to be classes"),
        ("predict m.keras --view blood.csv --out p.csv", "m.keras does not exist"),
        ("predict scan.csv --view blood.csv --out p.csv", "not a saved model"),
        ("predict . --view blood.csv --out p.csv", "is a folder"),
        ("predict m.keras --view blood.csv --out p.json", "ends in one of"),
        ("predict m.keras --view blood.csv --out ./blood.csv", "one of the input files"),
        ("report m.keras --view blood.csv --out r.pdf", "ends in .html"),
        ("export m.keras --out blood.csv/1", "Cannot write"),
        ("export m.keras --out .", "holds the model"),
        ("serve . --port 0", "is not an export"),
        ("serve m.keras --name a/b", "ASCII letters"),
    ],
)
def test_a_mistake_is_one_line_and_changes_no_file(patients, no_training, line, cause):
    before = {path: path.read_bytes() for path in patients.path.iterdir()}
    assert cause in patients.error(line)
    assert {path: path.read_bytes() for path in patients.path.iterdir()} == before


@pytest.mark.parametrize(
    ("text", "hint", "flag"),
    [
        ('x\n"1,234"\n"2,345"\n"3,456"\n', "Set --decimal", "--decimal ,"),
        ("1,2\n3,4\n5,6\n", "--header or --no-header", "--no-header"),
        ("x\n1\n2\n3b\n", "--text-column", "--text-column v=x"),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(patients, no_training, text, hint, flag):
    (patients / "v.csv").write_text(text)
    np.savez(patients / "y.npz", y=[0, 1, 0])
    line = "fit --view v.csv --target y.npz --out m.keras"
    assert hint in patients.error(line)
    assert "training was reached" in patients.error(f"{line} {flag}")


def test_one_wide_table_gives_several_views(patients, no_training):
    rows = "".join(f"2024-01-0{row + 1},{row},1.5,2.5,{row % 2},grün\n" for row in range(6))
    (patients / "wide.csv").write_text(f"seen,g1,g2,m1,ill,m2\n{rows}", encoding="cp1252")
    line = "fit --view wide.csv --target wide.csv --target-column ill --out m.keras"
    assert "--encoding" in patients.error(line)
    assert "View 'wide': 6 rows, 5 columns" in patients.run(f"{line} --encoding cp1252").err
    assert "View 'wide': 6 rows, 4 columns" in patients.run(f"{line} --encoding cp1252 --drop seen").err
    err = patients.run(f"{line} --encoding cp1252 --columns genes=g* --columns rest=* --drop seen --drop g2").err
    assert "View 'genes': 6 rows, 1 column." in err and "View 'rest': 6 rows, 3 columns" in err


def test_a_matlab_file_gives_all_its_views(patients, no_training):
    cells = np.empty(2, object)
    cells[:] = [np.arange(36.0).reshape(6, 6), np.arange(36.0).reshape(6, 6) ** 2]
    io.savemat(patients / "data.mat", {"X": cells, "gt": [1, 2, 1, 2, 1, 2]})
    line = "fit --view data.mat --target data.mat --out m.keras"
    assert "Set --samples" in patients.error(line)
    assert "View 'view1': 6 rows" in patients.run(f"{line} --samples columns").err


@pytest.mark.parametrize(
    ("values", "flag", "task"),
    [
        ([1, 2, 3], "", "classification of 'y' into 3 classes"),
        ([1, 2, 3], "--task regression", "regression on 'y'"),
        (["<5", 7, 12], "--task classification", "classification of 'y' into 3 classes: '12', '7', '<5'"),
        ([7, 12], "--task classification", "classification of 'y' into 2 classes: '7', '12'"),
        ([0.5, 1.5], "", "regression on 'y'"),
        ([0.5, 1.5], "--task classification", "classification of 'y' into 2 classes: '0.5', '1.5'"),
    ],
)
def test_fit_says_which_task_it_chose(patients, no_training, values, flag, task):
    pd.DataFrame({"y": np.resize(values, 60)}).to_csv(patients / "y.csv", index=False)
    err = patients.run(f"fit --view blood.csv --target y.csv --out m.keras {flag}").err
    assert f"Task: {task}" in err
    assert "mvdgp: warning: blood.csv: column 'id' is read as data" in err


@pytest.mark.parametrize("command", ["predict --out p.csv", "evaluate --target outcome.csv", "report --out r.html"])
def test_an_unsupervised_model_is_refused(patients, command):
    archive.write(patients / "lvm.keras", "DeepGPLVM", {}, {})
    assert "DeepGPLVM, which has no target" in patients.error(f"{command} lvm.keras --view blood.csv")


def test_an_unexpected_error_is_one_line_unless_debugging(patients, monkeypatch):
    def fail(arguments):
        arguments.bar = tqdm(total=2)
        raise RuntimeError("first\nsecond \x1b[2J")

    monkeypatch.setattr(fit, "run", fail)
    assert r"RuntimeError: first second \x1b[2J (--debug" in patients.error(f"{FIT} --out m.keras")
    with pytest.raises(RuntimeError):
        patients.run(f"{FIT} --out m.keras --debug")


def test_an_error_of_the_system_names_its_file():
    assert console.describe_error(PermissionError(13, "Permission denied", "a.csv")) == "a.csv: Permission denied."


def test_rows_are_recognised_in_any_order():
    generator = np.random.default_rng(0)
    views = {"dense": generator.integers(2, size=(30, 2)), "sparse": sparse.random(30, 9, 0.1, "csr", random_state=0)}
    tables = Tables(views, pd.Series(np.arange(30)), None)
    shuffled = origin.take(tables, generator.permutation(30))
    assert origin.digests(shuffled) == origin.digests(tables) != origin.digests(origin.take(tables, np.arange(29)))
    assert list(shuffled.y.iloc[origin.canonical_order(shuffled)]) == list(tables.y[origin.canonical_order(tables)])
