"""`mvdgp compare`."""

from argparse import Namespace

import mvdgp_tf
from mvdgp_tf.analysis.scores import SCORES
from mvdgp_tf.cli import files
from mvdgp_tf.cli.console import print_table, printable, say
from mvdgp_tf.cli.evaluate import print_json
from mvdgp_tf.cli.task import describe_task, estimator_for, read_task
from mvdgp_tf.data.tables import check_table_path


def run(arguments: Namespace) -> None:
    if arguments.out:
        files.check_output(arguments, [".html", ".htm"])
    if table := arguments.predictions:
        check_table_path(table)
        files.check_output(arguments, [table.suffix.lower()], table)
    describe_task(task := read_task(arguments), arguments)
    estimator = estimator_for(task, arguments)
    options = {name: getattr(arguments, name) for name in ("cv", "repeats", "views_alone")}
    options |= {"groups": task.groups, "random_state": arguments.seed, "verbose": not arguments.quiet}
    result = mvdgp_tf.cross_validate(estimator, task.tables.views, task.y, **options)

    if arguments.json:
        print_json(result.to_dict())
    else:
        print(*map(printable, result.findings), "", sep="\n")
        main = SCORES[result.main_score]
        others = [name for name in result.scores if name != result.main_score]
        lines = [("method", f"{main.words} (95% interval)", *(SCORES[name].words for name in others))]
        for method, row in result.scores.iterrows():
            ends = " to ".join(main.show(part.loc[method, result.main_score]) for part in (result.lower, result.upper))
            rest = (SCORES[name].show(row[name]) for name in others)
            lines.append((method, f"{main.show(row[result.main_score])} ({ends})", *rest))
        print_table(lines)
    if arguments.out:
        result.write_report(arguments.out)
        say(f"Wrote the report to {arguments.out}.")
    if table:
        files.write_rows(result.to_frame(), task.tables.ids, arguments.id, table)
        say(f"Wrote the predictions to {table}.")
