"""The command's arguments. Only the standard library is imported here, so that `--help` comes at once."""

from argparse import ArgumentParser, RawDescriptionHelpFormatter
from typing import Any, NoReturn

from mvdgp_tf import __version__


class _Parser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=RawDescriptionHelpFormatter, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"mvdgp: error: {message} (see {self.prog} --help)\n")


def build_parser() -> ArgumentParser:
    parser = _Parser(prog="mvdgp", description="Multi-view deep Gaussian processes.")
    parser.add_argument("--version", action="version", version=f"mvdgp {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    demo = commands.add_parser("demo", help="fit a small built-in data set, and compare with two baselines")
    demo.add_argument("--debug", action="store_true", help="show tracebacks and TensorFlow's own messages")
    return parser
