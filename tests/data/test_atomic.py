import errno
import subprocess
import sys

import pytest

from mvdgp_tf.data.atomic import atomic_path


def test_the_file_changes_only_when_the_block_ends(tmp_path):
    path = tmp_path / "model.keras"
    path.write_text("old")
    with atomic_path(path) as temporary:
        temporary.write_text("new")
        assert temporary.name == "model.keras"
        assert path.read_text() == "old"
    assert path.read_text() == "new"
    assert list(tmp_path.iterdir()) == [path]


def test_an_interruption_leaves_the_old_file_and_no_litter(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_permissions_are_those_of_an_ordinary_write(tmp_path):
    plain, new, private = tmp_path / "plain", tmp_path / "new", tmp_path / "private"
    plain.touch()
    private.touch(mode=0o600)
    for path in (new, private):
        with atomic_path(path) as temporary:
            temporary.write_text("x")
    assert new.stat().st_mode == plain.stat().st_mode
    assert private.stat().st_mode & 0o777 == 0o600


def test_a_link_is_written_through(tmp_path):
    link = tmp_path / "latest.csv"
    link.symlink_to(tmp_path / "run.csv")
    with atomic_path(link) as temporary:
        temporary.write_text("x")
    assert link.is_symlink()
    assert (tmp_path / "run.csv").read_text() == "x"


@pytest.mark.parametrize(("name", "cause"), [("absent/out.csv", "does not exist"), (".", "is a folder")])
def test_an_impossible_target_is_refused_before_the_work(tmp_path, name, cause):
    with pytest.raises(OSError, match=cause), atomic_path(tmp_path / name):
        pytest.fail("the block ran")


def test_a_failed_write_names_its_file(tmp_path):
    with pytest.raises(OSError, match=r"No space left.*out\.csv") as failure, atomic_path(tmp_path / "out.csv"):
        raise OSError(errno.ENOSPC, "Error writing bytes")
    assert (failure.value.errno, failure.value.filename) == (errno.ENOSPC, str(tmp_path / "out.csv"))


SLOW_SAVE = """
import sys
from mvdgp_tf.data.atomic import atomic_path

with atomic_path(sys.argv[1]) as temporary:
    temporary.write_text("slow")
    print("writing", flush=True)
    sys.stdin.read()
"""


def test_the_next_save_removes_what_a_terminated_one_left_and_spares_one_in_progress(tmp_path):
    def start_saving(name):
        command = [sys.executable, "-c", SLOW_SAVE, tmp_path / name]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert process.stdout.readline() == "writing\n"
        return process

    with start_saving("living.csv") as living, start_saving("terminated.csv") as terminated:
        terminated.terminate()
        terminated.wait()
        assert len(list(tmp_path.rglob("terminated.csv"))) == 1
        with atomic_path(tmp_path / "next.csv") as temporary:
            temporary.write_text("next")
        assert list(tmp_path.rglob("terminated.csv")) == []
    assert living.returncode == 0
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"living.csv": "slow", "next.csv": "next"}


def test_a_save_spares_another_of_its_own_process_and_a_folder_of_the_user(tmp_path):
    (tmp_path / ".partial-results").mkdir()
    with atomic_path(tmp_path / "outer") as outer:
        outer.write_text("outer")
        with atomic_path(tmp_path / "inner") as inner:
            inner.write_text("inner")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".partial-results", "inner", "outer"]
