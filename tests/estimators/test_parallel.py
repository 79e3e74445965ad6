import os
import warnings
from functools import partial

import pytest

from mvdgp_tf.estimators.parallel import run_in_order


def test_jobs_run_in_other_processes_and_their_results_and_warnings_come_back_in_order():
    jobs = [partial(warnings.warn, "a doubt"), *(partial(pow, 2, power) for power in range(3)), os.getpid]
    with pytest.warns(UserWarning, match="a doubt"):
        *results, process = run_in_order(jobs, 2)
    assert results == [None, 1, 2, 4] and process != os.getpid()
