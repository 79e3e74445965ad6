"""`mvdgp fit`."""

from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd

from mvdgp_tf.cli import files, origin
from mvdgp_tf.cli.cohort import Cohort
from mvdgp_tf.cli.console import no_news_of_categories, say
from mvdgp_tf.cli.evaluate import print_scores
from mvdgp_tf.cli.task import Task, describe_task, estimator_for, read_task, schemas_of
from mvdgp_tf.data.frames import take_rows
from mvdgp_tf.data.paired import within_groups
from mvdgp_tf.data.text import listed

_MOST_NAMED = 50


def run(arguments: Namespace) -> None:
    """Fit a model, save it, and score it on any held-out rows.

    :param arguments: the parsed command line.
    """
    files.check_output(arguments, [".keras"])
    for folder in filter(None, (arguments.log_dir, arguments.checkpoint_dir)):
        files.check_writable(Path(folder), folder)
    task = read_task(arguments)
    if arguments.paired:
        task = task._replace(tables=task.tables._replace(views=within_groups(task.tables.views, task.groups)))
    tables = task.tables
    cohort, held_out = _split(task, arguments)
    describe_task(task, arguments)

    # These belong to this run, not to a later fit of the loaded estimator.
    of_run = {"verbose": not arguments.quiet, "log_dir": arguments.log_dir, "checkpoint_dir": arguments.checkpoint_dir}
    estimator = estimator_for(task, arguments, **of_run)
    rows = np.setdiff1d(np.arange(len(task.y)), held_out)
    training = origin.take(tables, rows)
    estimator.fit(training.views, training.y, groups=None if task.groups is None else task.groups[rows])
    estimator.set_params(verbose=False, log_dir=None, checkpoint_dir=None)

    origin.Origin(
        arguments.id,
        files.event_columns(arguments) or arguments.target_column,
        [str(name) for name in pd.DataFrame(task.y).columns],
        bool(arguments.columns) and len({address for _, address in arguments.view}) == 1,
        groups_column=arguments.groups,
        is_paired=arguments.paired,
        cohort=cohort,
    ).save_with(estimator, arguments.out)
    say(f"Saved the model to {arguments.out}.")
    if estimator.max_columns is not None:
        for view, columns in estimator.selected_columns_.items():
            say(f"The panel reads from {view!r}: {listed(columns, _MOST_NAMED)}.")
    if len(held_out):
        say("Scores on the held-out rows:")
        no_news_of_categories()
        test = origin.take(tables, held_out)
        groups = None if task.groups is None else task.groups[held_out]
        print_scores(
            {"rows": len(held_out), **estimator.evaluate(test.views, take_rows(task.y, held_out), groups=groups)}
        )


def _split(task: Task, arguments: Namespace) -> tuple[Cohort, np.ndarray]:
    """Note the rows, and choose those to hold out, without the columns that the model will ignore.

    Later commands do not read those columns. Which they are depends on the training rows, so both are settled in turn.

    :param task: the labelled tables.
    :param arguments: the parsed command line.
    :return: the note, and the held-out rows' positions.
    """
    every = np.arange(len(task.y))
    skipped: dict[str, list[str]] = {}
    is_held_out = np.zeros(len(every), bool)
    cohort = None
    while True:
        schemas = schemas_of(task, arguments, every[~is_held_out])
        ignored = {name: sorted({*skipped.get(name, ()), *files.ignored_columns(own)}) for name, own in schemas.items()}
        if cohort is not None and ignored == skipped:
            return cohort, every[is_held_out]
        skipped = ignored
        cohort = Cohort.of(task.tables, skipped, task.groups, task.strata, arguments.holdout, arguments.seed)
        if arguments.holdout is None:
            return cohort, every[:0]
        is_held_out = cohort.held_out(task.tables, task.groups)
