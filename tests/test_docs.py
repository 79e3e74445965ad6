"""The README's and the manual's examples run, and their links lead somewhere."""

import os
import re
import shlex

import pytest

import mvdgp_tf
from mvdgp_tf.cli.parser import build_parser
from mvdgp_tf.learners.dnn import training
from mvdgp_tf.outcomes import baselines
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    """Blocks fenced as `python`. Those fenced as `py` are sketches that need devices or a cluster."""
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    code = "\n".join(examples(page))
    if "mvdgp_tf.data.datasets" in code and "MVDGP_DATA_DIR" not in os.environ:
        pytest.skip("needs the public data sets in MVDGP_DATA_DIR")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(training, "_LEAST_STEPS", 50)  # of the DNN
    monkeypatch.setattr(baselines, "_TREES", 20)
    exec(compile(code, str(page), "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_project_exist(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_api_reference_has_every_public_name():
    """The site is built without importing the package, so it can't follow the lazy names by itself."""
    documented = re.findall(r"^::: (\S+)", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert [name for name, home in mvdgp_tf._HOMES.items() if f"{home}.{name}" not in documented] == []


def read(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("estimator", "page"),
    [
        ("MvDGPClassifier", "reference.md"),
        ("MvDGPRegressor", "reference.md"),
        ("MvDGPSurvival", "reference.md"),
        ("DeepGPLVM", "gplvm.md"),
    ],
)
def test_the_manual_has_every_option(estimator, page):
    named = re.findall(r"`(\w+)[`=]", read(page))
    assert [option for option in getattr(mvdgp_tf, estimator)().get_params() if option not in named] == []


def test_the_manual_has_every_flag():
    sources = [ROOT / "mvdgp_tf" / "cli" / name for name in ("parser.py", "flags.py", "latent_flags.py")]
    flags = re.findall(r'"(--[a-z-]+)"', "".join(path.read_text(encoding="utf-8") for path in sources))
    text = (read("command-line.md") + read("serving.md")).replace("--no-views-alone", "--views-alone")
    assert set(flags) - set(re.findall(r"--[a-z-]+", text)) == set()


def test_every_command_that_is_shown_is_accepted():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES).replace("\\\n", " ")
    commands = re.findall(r"^mvdgp (.+)", text, re.MULTILINE)
    assert commands
    for command in commands:
        build_parser().parse_args(shlex.split(command, comments=True))


def test_the_contributors_page_gives_every_part_of_the_package_a_job():
    parts = [path for path in (ROOT / "mvdgp_tf").iterdir() if path.suffix == ".py" or (path / "__init__.py").exists()]
    names = {path.name + "/" * path.is_dir() for path in parts if not path.name.startswith("_")}
    assert set(re.findall(r"^\| `(\S+)` \|", read("contributing.md"), re.MULTILINE)) == names
