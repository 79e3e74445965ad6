"""How soon the guided model, stock GPflux and GPyTorch reach a given accuracy, each from a cold start in a new process.

python -m experiments.speed.race            # needs the `benchmark` extra and a quiet machine
"""

import argparse
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from itertools import product
from typing import Any, cast

import numpy as np
import pandas as pd

from experiments.paper import classification
from experiments.paper.classification import Views
from experiments.paper.curves import Curve, follow_fit
from experiments.records import Records, in_new_process, markdown
from experiments.speed.problems import Problem
from mvdgp_tf import MvDGP
from mvdgp_tf.models.defaults import Architecture, DataShape
from mvdgp_tf.recipes.pretraining.schedule import Schedule

GOALS = {"MFeat": 98.0, "C-1": 85.0}
PEERS = {"GPflux": ("with_gpflux", "float64"), "GPyTorch": ("with_gpytorch", "float32")}
RATES = (0.03, 0.01, 0.1)
_SCORED_ROWS = 4000
_SAMPLES = 8


def data(task: str) -> tuple[Views, np.ndarray, Views, np.ndarray]:
    views, y, test_views, test_y = classification.split(*classification.load(task), repeat=0, fold=0)
    scored = np.random.default_rng(0).permutation(len(test_y))[:_SCORED_ROWS]
    return views, y, classification.take(test_views, scored), test_y[scored]


def outcome(curve: Curve) -> dict[str, Any]:
    return {"arrived": bool(curve.has_arrived), **curve.points[-1], "points": curve.points}


def run_ours(task: str) -> dict[str, Any]:
    views, y, test_views, test_y = data(task)
    curve = Curve(test_y, GOALS[task])
    follow_fit(curve, views, y, test_views, prediction_samples=_SAMPLES, pretrain="closed_form")
    return outcome(curve)


def run_peer(task: str, peer: str, rate: float, limit: float) -> dict[str, Any]:
    """With our architecture and batch size. The peer gets its views already scaled, outside its time."""
    views, y, test_views, test_y = data(task)
    ours = MvDGP.from_data(views, y)
    shape = DataShape(len(y), [scaler.width for scaler in ours.scalers], ours.head.width, type(ours.head))
    design = Architecture.default(shape)
    schedule = Schedule.for_model(ours, len(y))
    train, test = (
        [s.call(part[s.schema.name].astype(float)).numpy() for s in ours.scalers] for part in (views, test_views)
    )
    problem = Problem(
        tuple(shape.view_widths),
        len(np.unique(y)),
        schedule.batch_size,
        num_inducing=design.num_inducing,
        view_layers=tuple(cast(Sequence[int], design.view_layers)),
        shared_layers=tuple(design.shared_layers),
        prediction_samples=_SAMPLES,
        is_diagonal=design.covariance == "diagonal",
    )
    module, dtype = PEERS[peer]
    contender = import_module(f"experiments.speed.{module}").Contender
    curve = Curve(test_y, GOALS[task], limit)
    steps = 0
    model = contender(problem, train, y, dtype, means=True, rate=rate)
    while not curve.is_over:
        model.train(5)
        steps += 5
        if curve.is_due(steps) or curve.is_over:
            curve.score(steps, partial(model.predict, test))
    return outcome(curve)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=GOALS, default=list(GOALS))
    parser.add_argument("--rates", nargs="+", type=float, default=RATES)
    records = Records("race")
    arguments = parser.parse_args()
    for task in arguments.tasks:
        ours = records.once({"task": task, "library": "ours"}, in_new_process, run_ours, task)
        # A peer stops once it can no longer be the faster one, or has had twelve times our time.
        limit = 12 * ours["seconds"]
        for rate, peer in product(arguments.rates, PEERS):
            key = {"task": task, "library": peer, "rate": rate}
            row = records.once(key, in_new_process, run_peer, task, peer, rate, limit)
            limit = min(limit, row["seconds"])
    table = pd.DataFrame(records.rows)
    table["best accuracy"] = [max(point["accuracy"] for point in points) for points in table.pop("points")]
    print(markdown(table.round(2)))


if __name__ == "__main__":
    main()
