"""Runs independent fits through joblib, and so through any back end that it has, such as Dask's or Ray's."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from sklearn.utils.parallel import Parallel, delayed

Result = TypeVar("Result")


def run_in_order(jobs: Iterable[Callable[[], Result]], n_jobs: int | None) -> Iterator[Result]:
    """Run some jobs. Their warnings are given in this process, each once.

    :param jobs: each can be pickled.
    :param n_jobs: how many at once, as in scikit-learn.
    :return: their results, in order and as soon as they are there.
    """
    try:
        parallel = Parallel(n_jobs, return_as="generator")
    except ValueError:  # a back end that hands all results over at the end
        parallel = Parallel(n_jobs)
    given = set()
    for result, caught in parallel(delayed(_run)(job, os.getpid()) for job in jobs):
        for message, category in caught:
            if message not in given:
                warnings.warn(message, category, stacklevel=3)
            given.add(message)
        yield result


def _run(job: Callable[[], Result], parent: int) -> tuple[Result, list[tuple[str, type[Warning]]]]:
    if os.getpid() == parent:
        return job(), []
    # joblib shares the cores out among the libraries that it knows. TensorFlow reads this at its first operation.
    if "OMP_NUM_THREADS" in os.environ:
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", os.environ["OMP_NUM_THREADS"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("default", category=UserWarning, module="mvdgp_tf")
        result = job()
    return result, [(str(warning.message), warning.category) for warning in caught]
