"""The loaders on the real data, against the published sizes."""

import numpy as np
import pytest

from mvdgp_tf.data import datasets


def widths(views):
    return {name: view.shape[1] for name, view in views.items()}


@pytest.mark.parametrize(
    ("site", "pages", "students"),
    [("cornell", 195, 83), ("texas", 187, 103), ("washington", 230, 107), ("wisconsin", 265, 122)],
)
def test_webkb(data_dir, site, pages, students):
    views, y = datasets.load_webkb(site)
    assert widths(views) == {"words": 1703, "links": pages}
    assert (len(y), y.sum()) == (pages, students)
    np.testing.assert_array_equal(views["links"], views["links"].T)
    assert set(np.unique(views["links"])) == {0, 1}
    assert views["links"].any(axis=1).all()


def test_mfeat(data_dir):
    views, y = datasets.load_mfeat()
    assert widths(views) == {"fou": 76, "fac": 216, "kar": 64, "pix": 240, "zer": 47, "mor": 6}
    # The first morphological feature counts a digit's loops, which shows that labels and rows agree.
    assert [np.median(views["mor"][y == digit, 0]) for digit in (0, 1, 8)] == [1, 0, 2]


def test_ads(data_dir):
    views, y = datasets.load_ads()
    assert widths(views) == {"url": 457, "origurl": 495, "ancurl": 472, "alt": 111, "caption": 19}
    assert np.bincount(y).tolist() == [2820, 459]
    assert (~views["caption"].any(axis=1)).sum() == 3080


def test_covertype(data_dir):
    views, y = datasets.load_covertype()
    assert widths(views) == {"real": 10, "binary": 44}
    assert np.bincount(y).tolist() == [0, 211840, 283301, 35754, 2747, 9493, 17367, 20510]
    assert (views["binary"].sum(axis=1) == 2).all()
    assert sum(view.nbytes for view in views.values()) < 50e6


@pytest.mark.parametrize(
    ("name", "mean"),
    [("concrete", 35.818), ("energy", 22.307), ("kin8nm", 0.714), ("power", 454.365), ("protein", 7.749)],
)
def test_regression(data_dir, name, mean):
    views, y = datasets.load_regression(name)
    assert len(views["x"]) == len(y)
    assert y.mean() == pytest.approx(mean, abs=1e-3)


@pytest.mark.parametrize(
    ("split", "counts"), [("train", [343, 316, 341]), ("validation", [334, 325, 341]), ("test", [324, 363, 313])]
)
def test_oil_flow(data_dir, split, counts):
    assert np.bincount(datasets.load_oil_flow(split).y).tolist() == counts


@pytest.mark.parametrize(("split", "count", "frames"), [("train", 62, 27280), ("test", 10, 8878)])
def test_mocap(data_dir, split, count, frames):
    clips = datasets.load_mocap(split)
    angles = np.concatenate(list(clips.values()))
    assert (len(clips), angles.shape) == (count, (frames, 52))
    assert np.abs(angles).max() <= 180


@pytest.mark.parametrize(
    ("load", "choice"),
    [
        (datasets.load_webkb, "cornell"),
        (datasets.load_regression, "concrete"),
        (datasets.load_oil_flow, "validation"),
        (datasets.load_mocap, "test"),
    ],
)
def test_an_unknown_name_lists_the_choices(load, choice):
    with pytest.raises(ValueError, match=f"'other'.*{choice}"):
        load("other")
