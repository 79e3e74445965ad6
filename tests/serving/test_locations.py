import pytest

from mvdgp_tf.serving.locations import DESCRIPTION, bind, find_export, url_of


def make_export(folder):
    (folder / DESCRIPTION).parent.mkdir(parents=True)
    (folder / DESCRIPTION).write_text("{}")
    (folder / "saved_model.pb").touch()
    return folder


def test_a_parent_folder_gives_its_highest_complete_version(tmp_path):
    nine, ten = make_export(tmp_path / "webkb/9"), make_export(tmp_path / "webkb/10")
    (tmp_path / "webkb/11").mkdir()
    assert find_export(tmp_path / "webkb") == (ten, "webkb", "10")
    assert find_export(nine) == (nine, "webkb", "9")


def test_an_unnumbered_export_is_version_one(tmp_path):
    assert find_export(make_export(tmp_path / "webkb")) == (tmp_path / "webkb", "webkb", "1")


def test_a_foreign_saved_model_is_refused(tmp_path):
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(ValueError, match="not exported by mvdgp_tf"):
        find_export(tmp_path)


def test_a_port_in_use_is_refused():
    with bind("127.0.0.1", 0) as first:
        first.listen()
        port = first.getsockname()[1]
        assert url_of(first) == f"http://127.0.0.1:{port}"
        with pytest.raises(OSError, match=f"Cannot listen on 127.0.0.1, port {port}"):
            bind("127.0.0.1", port)
