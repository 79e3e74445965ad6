"""`mvdgp compare`."""

from argparse import Namespace
from typing import TYPE_CHECKING

import mvdgp_tf
from mvdgp_tf.cli import files
from mvdgp_tf.cli.console import print_table, printable, say
from mvdgp_tf.cli.evaluate import print_json
from mvdgp_tf.cli.task import describe_task, estimator_for, read_task
from mvdgp_tf.data.tables import check_table_path

if TYPE_CHECKING:
    from mvdgp_tf.analysis.comparing.comparison import Comparison


def run(arguments: Namespace) -> None:
    """Cross-validate a model beside the baselines, and print what was found.

    :param arguments: the parsed command line.
    """
    if arguments.out:
        files.check_output(arguments, [".html", ".htm"])
    page_options = files.page_options(arguments)
    if not arguments.out and (arguments.subgroup or any(page_options.values())):
        raise ValueError(
            "--subgroup, --threshold, --positive and --files are for the report. Name its file with --out."
        )
    table = arguments.predictions
    if table:
        check_table_path(table)
        files.check_output(arguments, [table.suffix.lower()], table)
    task = read_task(arguments)
    describe_task(task, arguments)
    estimator = estimator_for(task, arguments)
    result = mvdgp_tf.cross_validate(
        estimator,
        task.tables.views,
        task.y,
        cv=arguments.cv,
        repeats=arguments.repeats,
        groups=task.groups,
        given=arguments.given,
        sites=task.sites,
        paired=arguments.paired,
        views_alone=arguments.views_alone,
        n_jobs=arguments.jobs,
        random_state=arguments.seed,
        verbose=not arguments.quiet,
    )

    if arguments.json:
        print_json(result.to_dict())
    else:
        _print_comparison(result)
    if table:
        files.write_rows(result.to_frame(), task.tables.ids, arguments.id, table)
        say(f"Wrote the predictions to {table}.")
    if arguments.out:
        result.write_report(arguments.out, subgroups=task.subgroups, **page_options)
        say(f"Wrote the report to {arguments.out}.")


def _print_comparison(result: "Comparison") -> None:
    print(*map(printable, result.findings), "", sep="\n")
    main = result.score_table[result.main_score]
    others = {name: result.score_table[name] for name in result.scores if name != result.main_score}
    lines = [("method", f"{main.words} (95% interval)", *(score.words for score in others.values()))]
    for method, row in result.scores.iterrows():
        lower = main.show(result.lower.loc[method, result.main_score])
        upper = main.show(result.upper.loc[method, result.main_score])
        rest = [score.show(row[name]) for name, score in others.items()]
        lines.append((method, f"{main.show(row[result.main_score])} ({lower} to {upper})", *rest))
    print_table(lines)
