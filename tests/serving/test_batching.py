import asyncio

import numpy as np
import pytest

from mvdgp_tf.serving.batching import Batcher


def answers(model, requests):
    async def ask():
        batcher = Batcher(model)
        return await asyncio.gather(*(batcher.run([rows, -rows]) for rows in requests), return_exceptions=True)

    return asyncio.run(ask())


def test_small_requests_share_a_call_and_get_their_own_rows():
    calls = []

    def model(matrices):
        calls.append(len(matrices[0]))
        return {"difference": matrices[0] - matrices[1]}

    requests = [np.random.default_rng(rows).normal(size=(rows, 2)) for rows in (1, 0, 3, 500, 2)]
    for rows, answer in zip(requests, answers(model, requests), strict=True):
        np.testing.assert_array_equal(answer["difference"], 2 * rows)
    assert sorted(calls) == [6, 244, 256]


@pytest.mark.parametrize("rows", [1, 500])
def test_a_failure_reaches_every_request_in_it(rows):
    assert [type(answer) for answer in answers(lambda _: 1 / 0, [np.ones((rows, 1))] * 2)] == [ZeroDivisionError] * 2
