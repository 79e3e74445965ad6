"""The `mvdgp` command. Each subcommand is a module with a `run`, imported only once the arguments are parsed."""

from collections.abc import Sequence
from importlib import import_module

from mvdgp_tf.cli.console import describe_error, say, tidy_output
from mvdgp_tf.cli.parser import build_parser

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command.

    :param argv: its arguments; by default the process's.
    :return: its exit status.
    """
    arguments = build_parser().parse_args(argv)
    try:
        with tidy_output(arguments.debug):
            import_module(f"{__name__}.{arguments.command}").run(arguments)
    except KeyboardInterrupt:
        say("mvdgp: interrupted")
        return 130
    except Exception as error:
        if arguments.debug:
            raise
        say(f"mvdgp: error: {describe_error(error)}")
        return 1
    return 0
