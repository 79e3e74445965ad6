"""`mvdgp export`."""

from argparse import Namespace

from mvdgp_tf.cli import files
from mvdgp_tf.cli.console import say
from mvdgp_tf.cli.saved import load_model


def run(arguments: Namespace) -> None:
    """Write a saved model as a SavedModel or an ONNX file.

    :param arguments: the parsed command line.
    """
    out = arguments.out.resolve()
    files.check_writable(out.parent, arguments.out)
    if out in arguments.model.resolve().parents:
        raise ValueError(f"Cannot write {arguments.out}: an export replaces its folder, and this one holds the model.")
    model, fitted_on = load_model(arguments.model, arguments.debug)
    model.export(arguments.out, **fitted_on.as_notes())
    say(f"Exported the model to {arguments.out}.")
