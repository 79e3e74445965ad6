"""`mvdgp report`."""

from argparse import Namespace

from mvdgp_tf.cli import files, origin
from mvdgp_tf.cli.console import say
from mvdgp_tf.cli.saved import load_with_tables
from mvdgp_tf.cli.selection import rows_to_score


def run(arguments: Namespace) -> None:
    """Write the report, on the held-out rows if the files are those of the fit.

    :param arguments: the parsed command line.
    """
    files.check_output(arguments, [".html", ".htm"])
    page_options = files.page_options(arguments)
    saved, tables, groups = load_with_tables(arguments)
    if saved.origin.groups_column and groups is None and tables.y is not None and not arguments.no_groups:
        raise ValueError(
            f"The model was fitted with --groups {saved.origin.groups_column}, but these files lack that column, "
            "without which the report would take noise for markers. Add it, or name it with --groups COLUMN; "
            "or pass --no-groups if no two of these rows belong together."
        )
    # Views that the fit never saw have no say in which rows it held out.
    names = [name for name in tables.views if name in saved.view_names]
    chosen = rows_to_score(
        tables._replace(views={n: tables.views[n] for n in names}), groups, saved.origin, arguments.rows
    )
    views = origin.take(tables, chosen.rows).views
    # The groups have been taken out of the views, but their column may be a subgroup too.
    with_groups = {str(arguments.groups or saved.origin.groups_column): chosen.groups} | views

    from mvdgp_tf.analysis.report import write_report  # it imports TensorFlow, which has now been started quietly

    write_report(
        saved.model,
        {name: view for name, view in views.items() if name in (*names, *arguments.given)},
        chosen.tables.y,
        groups=None if arguments.no_groups else chosen.groups,
        show_rows=arguments.show_rows,
        path=arguments.out,
        ids=chosen.names,
        title=f"Report on {arguments.model.name}",
        notice=chosen.notice,
        target_names=saved.origin.target_names,
        given=arguments.given,
        subgroups=files.subgroups(with_groups, arguments),
        **page_options,
    )
    say(f"Wrote the report to {arguments.out}.")
