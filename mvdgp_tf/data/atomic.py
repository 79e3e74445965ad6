"""Writing a file so that a reader sees the old contents or the new, never a part."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = ".partial-"
_LOCK = "lock"
_DRAFTS = "mvdgp-drafts"
# Another process holds the lock, the folder is another user's, or the file system has no locks.
_CANNOT_LOCK = (OSError, NotImplementedError)


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Write to a temporary path, which replaces `path` if the block ends without an error.

    A new file gets the permissions that `open` gives it; a replaced file keeps its own. A symbolic link is followed.

    :param path: the file to write.
    :return: a context that gives the temporary path, which has the same file name.
    """
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder.")
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot write {path}: it is not an ordinary file.")
    # Beside the target, because a rename is atomic only within one file system.
    with writing(path), draft_folder(target.parent) as folder:
        temporary = folder / Path(path).name
        yield temporary
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder for unfinished files, which is removed when the block ends.

    A process that is killed removes nothing, so each call first removes what such processes left in `parent`. They are
    known by a lock, which the system releases when its holder dies.

    :param parent: an existing folder, in which the hidden one is made.
    :return: a context that gives the empty folder.
    """
    _remove_abandoned_drafts(parent)
    with ExitStack() as stack:
        folder = Path(tempfile.mkdtemp(dir=parent, prefix=_PREFIX))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        with suppress(*_CANNOT_LOCK):  # a save must also work where locks do not
            stack.enter_context(FileLock(folder / _LOCK))
        # Made only now, so that a folder which has drafts and a free lock is certainly abandoned.
        drafts = folder / _DRAFTS
        drafts.mkdir()
        yield drafts


def _remove_abandoned_drafts(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(*_CANNOT_LOCK):
            if folder.is_symlink() or not (folder / _DRAFTS).is_dir():
                continue
            lock = FileLock(folder / _LOCK)
            lock.acquire(timeout=0)
            lock.release()  # Windows can't remove a file that is open
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Name `path` in a failure of the system. A full disk names no file, and other failures a temporary one.

    :param path: the file that the user asked for.
    :return: a context that raises each `OSError` again with that name.
    """
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise OSError(error.errno, f"Cannot write the file ({cause})", os.fspath(path)) from error
