"""`mvdgp adapt`."""

import warnings
from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mvdgp_tf.cli import files, values
from mvdgp_tf.cli.cohort import Cohort
from mvdgp_tf.cli.console import say
from mvdgp_tf.cli.saved import load_with_tables
from mvdgp_tf.data.frames import take_rows
from mvdgp_tf.data.tables import Tables
from mvdgp_tf.data.text import listed
from mvdgp_tf.data.views import count_rows


def run(arguments: Namespace) -> None:
    """Adapt a model to the cohort in some files, and save the result.

    :param arguments: the parsed command line.
    """
    files.check_output(arguments, [".keras"])
    if arguments.out.exists() and arguments.model.exists() and arguments.out.samefile(arguments.model):
        raise ValueError(f"Cannot write {arguments.out}: it is the model to adapt, which other cohorts will need.")
    # The target's file, and with it the groups, may cover only some of the rows.
    without_target = {"target": None, "groups": None} if arguments.target else {}
    saved, tables, groups = load_with_tables(Namespace(**vars(arguments) | without_target))
    if not hasattr(saved.model, "adapt"):
        raise ValueError(f"{arguments.model} holds a bare MvDGP. Only an estimator can be adapted.")
    origin = saved.origin
    y = None
    if arguments.target:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that the other rows have no target
            _, labelled, own_groups = load_with_tables(arguments)
        places = _places(tables, labelled)
        y = take_rows(labelled.y, places)
        if groups is None and own_groups is not None:
            groups = np.where(places < 0, [f"row {row}" for row in range(len(places))], "group " + own_groups[places])
        # Scores on these rows now flatter the model, so they are the ones to recognise.
        origin = replace(
            origin, cohort=Cohort.of(labelled, {}, own_groups, np.zeros(count_rows(labelled.views)), None, 0)
        )

    local = saved.model.adapt(
        tables.views,
        y,
        groups=groups,
        prevalence=values.one_or_by_name(arguments.prevalence, "--prevalence"),
        align=arguments.align or not arguments.no_align,
    )
    _describe(local.adaptation_)
    origin.save_with(local, arguments.out)
    say(f"Saved the adapted model to {arguments.out}.")


def _places(tables: Tables, labelled: Tables) -> np.ndarray:
    """Each row's place among the labelled ones, or -1."""
    if tables.ids is not None and labelled.ids is not None:
        return pd.Index(labelled.ids).get_indexer(tables.ids)
    if count_rows(labelled.views) != count_rows(tables.views):
        raise ValueError("Only some rows have a target, so they must be matched by a column of ids. Name it with --id.")
    return np.arange(count_rows(labelled.views))


def _describe(done: dict[str, Any]) -> None:
    views = done["aligned_views"]
    say(f"Aligned {listed(views)} to the training cohort, by {done['rows']:,} rows." if views else "Aligned no view.")
    if done["labelled_rows"]:
        say(f"Recalibrated on {done['labelled_rows']:,} labelled rows, with a slope of {done['slope']:.2f}.")
        say("Scores on those rows would flatter the model, so evaluate it on others.")
    if done["prevalence"] is not None:
        say("Brought the mean prediction to the given prevalence.")
