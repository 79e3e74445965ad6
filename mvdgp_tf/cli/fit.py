"""`mvdgp fit`."""

from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd

from mvdgp_tf.cli import files, origin
from mvdgp_tf.cli.console import say
from mvdgp_tf.cli.evaluate import print_scores
from mvdgp_tf.cli.task import Task, describe_task, estimator_for, read_task
from mvdgp_tf.data.targets import as_groups


def run(arguments: Namespace) -> None:
    files.check_output(arguments, [".keras"])
    for folder in filter(None, (arguments.log_dir, arguments.checkpoint_dir)):
        files.check_writable(Path(folder), folder)
    task = read_task(arguments)
    held_out, tables = _choose_held_out(task, arguments.holdout, arguments.seed), task.tables
    describe_task(task, arguments)

    # These belong to this run, not to a later fit of the loaded estimator.
    of_run = {"verbose": not arguments.quiet, "log_dir": arguments.log_dir, "checkpoint_dir": arguments.checkpoint_dir}
    estimator, rows = estimator_for(task, arguments, **of_run), np.setdiff1d(np.arange(len(task.y)), held_out)
    training = origin.take(tables, rows)
    estimator.fit(training.views, training.y, groups=None if task.groups is None else task.groups[rows])
    estimator.set_params(verbose=False, log_dir=None, checkpoint_dir=None)

    origin.Origin(
        arguments.id,
        files.event_columns(arguments) or arguments.target_column,
        [str(name) for name in pd.DataFrame(task.y).columns],
        bool(arguments.columns) and len({address for _, address in arguments.view}) == 1,
        origin.digests(tables),
        np.flatnonzero(np.isin(origin.canonical_order(tables), held_out)).tolist() if len(held_out) else [],
    ).save_with(estimator, arguments.out)
    say(f"Saved the model to {arguments.out}.")
    if len(held_out):
        say("Scores on the held-out rows:")
        test = origin.take(tables, held_out)
        print_scores({"rows": len(held_out), **estimator.evaluate(test.views, test.y)})


def _choose_held_out(task: Task, share: float | None, seed: int) -> np.ndarray:
    """An even share of each class's groups, or of its rows, of which at least one stays for training."""
    if share is None:
        return np.empty(0, int)
    groups = np.arange(len(task.y)) if (codes := as_groups(task.groups)) is None else codes
    strata = task.strata[np.unique(groups, return_index=True)[1]]
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    ordered = shuffled[np.argsort(strata[shuffled], kind="stable")]
    spare = np.delete(ordered, np.unique(strata[ordered], return_index=True)[1])
    size = round(share * len(strata))
    if not 0 < size <= min(len(spare), len(strata) - 2):
        raise ValueError(f"{len(strata)} {'rows' if codes is None else 'groups'} are too few for --holdout {share}.")
    return np.flatnonzero(np.isin(groups, spare[((np.arange(size) + 0.5) * len(spare) / size).astype(int)]))
