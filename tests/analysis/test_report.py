import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from mvdgp_tf import MvDGP, MvDGPClassifier
from mvdgp_tf.analysis import plots
from mvdgp_tf.analysis.assessment import Assessment
from mvdgp_tf.analysis.report import write_report
from mvdgp_tf.data.views import missing_rows

SCRIPT = '"><script>alert(1)</script>'
pytestmark = pytest.mark.usefixtures("eager")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts += [data] * bool(data.strip())

    def section(self, title):
        return self.texts[self.texts.index(title) :]


@pytest.fixture
def frame():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=[SCRIPT, "=1+1", "$x$"])


def test_a_classifiers_page_is_self_contained_and_keeps_names_as_text(frame, tmp_path):
    y = np.where(frame["=1+1"] > 0, SCRIPT, "良性 $x$")
    options = {"view_columns": {SCRIPT: [0, 1], "b": [2]}, "pretrain": False, "epochs": 2, "num_inducing": 4}
    model = MvDGPClassifier(**options).fit(frame, y)
    frame.iloc[3, :] = np.nan
    ids = [f"<b>{row}" for row in range(30)]
    write_report(model, frame, y, show_rows=True, path=tmp_path / "r.html", ids=ids, title=SCRIPT, notice=SCRIPT)

    page = Page(tmp_path / "r.html")
    assert not page.tags & {"script", "link", "iframe"}
    assert len(page.links) == 11
    for link in page.links:
        kind, _, content = link.partition(",")
        assert kind == "data:image/svg+xml;base64"
        assert ElementTree.fromstring(base64.b64decode(content)).find(".//{*}script") is None
    assert {SCRIPT, "=1+1", "$x$", "良性 $x$", "Architecture", "Training"} <= set(page.texts)
    assert page.section("Accuracy")[1] == f"{model.score(frame, y):.1%}"
    listed = [text for text in page.section("Least certain rows") if text in ids]
    assert listed == [ids[row] for row in np.argsort(-model.predict_uncertainty(frame).total, kind="stable")[:20]]


def test_a_hundred_classes_and_thousands_of_columns_make_a_short_page(tmp_path):
    views, y = {"words": sparse.random(200, 2000, 0.02, "csr", random_state=0)}, np.arange(200) % 100
    model = MvDGP.from_data(views, y, likelihood="softmax", num_inducing=4, view_layers=(2,), prediction_samples=2)
    write_report(model, views, y, path=tmp_path / "r.html")
    texts = Page(tmp_path / "r.html").texts
    assert "The 20 hardest of 100 classes" in texts and "words: the first 10 of 2,000" in texts
    assert len(texts) < 500


def test_several_targets_are_scored_apart_and_may_be_unknown(frame, tmp_path):
    y = pd.DataFrame({"height": 1e6 + frame["$x$"], "weight": 1000 * frame["=1+1"]})
    model = MvDGP.from_data(frame, y, num_inducing=4, prediction_samples=2)
    rows = Assessment(model, frame, y)
    assert rows.scores["rmse"] == pytest.approx(dict(np.sqrt(((y - model.predict(frame)) ** 2).mean())))
    assert rows.outcome.errors(rows.y, rows.outputs).mean() == pytest.approx(
        np.mean(((y - model.predict(frame)) / y.std(ddof=0)) ** 2), rel=0.05
    )

    write_report(model, frame, y, path=tmp_path / "r.html")
    assert {"height", "weight", "Coverage", "Importance"} <= set(Page(tmp_path / "r.html").texts)
    write_report(model, frame, show_rows=True, path=tmp_path / "r.html")
    texts = Page(tmp_path / "r.html").texts
    assert "Least certain rows" in texts and "Scores" not in texts


def test_a_failure_leaves_the_old_page_whole(frame, tmp_path, monkeypatch):
    model, path = MvDGP.from_data(frame, frame["$x$"], num_inducing=4), tmp_path / "r.html"
    path.write_text("old")
    with pytest.raises(ValueError, match="2 ids"):
        write_report(model, frame, path=path, ids=["a", "b"])
    with pytest.raises(ValueError, match="the model predicts 1"):
        write_report(model, frame, frame, path=path)
    with pytest.raises(TypeError, match="Expected a fitted"):
        write_report(MvDGPClassifier(), frame, path=path)
    monkeypatch.delattr(plots, "plot_embedding")
    with pytest.raises(AttributeError):
        write_report(model, frame, path=path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("form", [np.array, pd.DataFrame, sparse.csr_matrix])
def test_a_row_is_missing_only_if_all_of_it_is_nan(form):
    assert missing_rows(form([[np.nan, np.nan], [np.nan, 0.0], [0.0, 0.0]])).tolist() == [True, False, False]


def test_a_page_names_no_row_unless_asked_and_matches_the_groups_by_name(tmp_path):
    generator, patients = np.random.default_rng(0), np.arange(200) // 5
    index = [f"visit{row}" for row in range(200)]
    x = pd.DataFrame(generator.normal(size=(40, 50))[patients] + 0.1 * generator.normal(size=(200, 50)), index)
    y, groups = (pd.Series(values, index)[::-1] for values in (patients % 2, patients))
    model = MvDGP.from_data(x, y, num_inducing=4, prediction_samples=2)

    write_report(model, x, y, groups.sample(frac=1, random_state=0), path=tmp_path / "r.html", ids=index)
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "No single column stands out" in page and "200 rows in 40 groups" in page
    assert "visit" not in page and "Least certain rows" not in page
    write_report(model, x, y, None, True, path=tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "with the outcome, led by" in page and page.count("<td>visit") == 20
