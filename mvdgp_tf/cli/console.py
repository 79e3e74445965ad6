"""What reaches the terminal: results on stdout; progress, warnings and errors on stderr; none of TensorFlow's logs."""

import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from mvdgp_tf.private import open_progress_bars

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def say(message: str) -> None:
    """Tell the user how the work goes, on stderr.

    :param message: one line.
    """
    print(printable(message), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Make text safe for a terminal. Users' names may hold line breaks or escapes.

    :param text: any.
    :return: the text with its control characters spelled out.
    """
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print a table, with the names on the left and the figures aligned right.

    :param rows: of cells, the headings first.
    """
    rows = [[printable(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *figures in rows:
        print(name.ljust(first), *map(str.rjust, figures, widths), sep="  ")


def describe_error(error: Exception) -> str:
    """Put an error into one line.

    :param error: any.
    :return: its message; with its type, unless it is one that a user's mistake raises.
    """
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    message = _in_one_line(error)
    if isinstance(error, ValueError | OSError | ImportError | FloatingPointError) and message:
        return message
    return f"{type(error).__name__}: {message[:300]} (--debug shows the traceback)"


def _in_one_line(problem: object) -> str:
    return re.sub(r"\s*\n\s*", " ", str(problem)).strip()


@contextmanager
def tidy_output(debug: bool) -> Iterator[None]:
    """Show this package's warnings in one line each, and no other library's.

    :param debug: whether the user passed `--debug`, which hides nothing.
    :return: a context for the whole command.
    """

    def show(message: Warning | str, *_: object, **__: object) -> None:
        say(f"mvdgp: warning: {_in_one_line(message)}")

    with warnings.catch_warnings():
        if not debug:
            warnings.simplefilter("ignore")
            warnings.filterwarnings("default", category=UserWarning, module=r"mvdgp_tf\.")
            warnings.showwarning = show
        try:
            yield
        finally:
            _close_progress_bars()


def no_news_of_categories() -> None:
    """For the rest of this command, warn of no unseen category. In the fit's own rows such a value is only rare."""
    warnings.filterwarnings("ignore", message="(?s).* not seen in training")


def _close_progress_bars() -> None:
    """A fit that fails leaves its bar open, and the error would land on the bar's line."""
    for bar in open_progress_bars():
        bar.close()


def start_tensorflow(debug: bool) -> None:
    """Import TensorFlow quietly. Call it after every check that can do without it, since it takes seconds.

    :param debug: whether the user passed `--debug`, which hides nothing.
    """
    if debug or "tensorflow" in sys.modules:
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Its C++ side writes some lines before it reads any setting, and more as it looks for devices.
    with _muted_stderr(), warnings.catch_warnings():
        import_module("tensorflow").config.list_logical_devices()
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)


@contextmanager
def _muted_stderr() -> Iterator[None]:
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with open(os.devnull, "wb") as sink:
            os.dup2(sink.fileno(), 2)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(original, 2)
        os.close(original)
