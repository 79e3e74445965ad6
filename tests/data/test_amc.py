import gzip

import pytest

from mvdgp_tf.data.datasets import read_amc

CLIP = b"#!OML:ASF H:\\caf\xe9.ASF\n:DEGREES\n1\nrfemur 1 -2e-014\nrtibia 400\n2\nrtibia 6\nrfemur 4 5\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.amc", CLIP), ("a.amc", CLIP.replace(b"\n", b"\r\n\r\n")), ("a.amc.gz", gzip.compress(CLIP))],
    ids=["plain", "crlf", "gzip"],
)
def test_channels_are_named_and_values_unchanged(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_amc(tmp_path / name).to_dict("index") == {
        1: {"rfemur_0": 1, "rfemur_1": -2e-14, "rtibia_0": 400},
        2: {"rfemur_0": 4, "rfemur_1": 5, "rtibia_0": 6},
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b":DEGREES\n", "no frames"),
        (b"rtibia 1\n", "line 1 comes before"),
        (CLIP[:-3], "frame 2 has other channels"),
        (CLIP + b"2\n", "repeats frame 2"),
        (CLIP.replace(b"400", b"x"), "line 5"),
    ],
)
def test_a_broken_file_is_refused(tmp_path, content, cause):
    (tmp_path / "a.amc").write_bytes(content)
    with pytest.raises(ValueError, match=rf"a\.amc.*{cause}"):
        read_amc(tmp_path / "a.amc")
