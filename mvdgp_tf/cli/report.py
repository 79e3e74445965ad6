"""`mvdgp report`."""

from argparse import Namespace

from mvdgp_tf.cli import files
from mvdgp_tf.cli.console import say
from mvdgp_tf.cli.saved import load_with_tables, rows_to_score


def run(arguments: Namespace) -> None:
    files.check_output(arguments, [".html", ".htm"])
    saved, tables = load_with_tables(arguments)
    tables, names, notice = rows_to_score(tables, saved.origin)

    from mvdgp_tf.analysis.report import write_report  # it imports TensorFlow, which has now been started quietly

    write_report(
        saved.model,
        tables.views,
        tables.y,
        path=arguments.out,
        ids=names,
        title=f"Report on {arguments.model.name}",
        notice=notice,
        target_names=saved.origin.target_names,
    )
    say(f"Wrote the report to {arguments.out}.")
