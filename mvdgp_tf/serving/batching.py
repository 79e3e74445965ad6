"""Answers concurrent requests with one call of the model, whose fixed cost is most of a small request's."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mvdgp_tf.data.views import Matrix
from mvdgp_tf.serving.exported import Outputs

_BATCH_ROWS = 64
"""From about this many, a call's cost is in its rows."""


class _Job(NamedTuple):
    matrices: Sequence[np.ndarray]
    answer: "asyncio.Future[Outputs]"

    @property
    def rows(self) -> int:
        return len(self.matrices[0])


class Batcher:
    """Runs `model` in threads, so that the server stays responsive. A row's answer must not depend on the others.

    No request waits for company: a batch is whatever arrived while the last one was running.
    """

    def __init__(self, model: Callable[[Sequence[Matrix]], Outputs]) -> None:
        self._model = model
        self._waiting: deque[_Job] = deque()
        self._worker: asyncio.Task[None] | None = None

    async def run(self, matrices: Sequence[Matrix]) -> Outputs:
        if matrices[0].shape[0] >= _BATCH_ROWS or any(map(sparse.issparse, matrices)):
            return await asyncio.to_thread(self._model, matrices)
        self._waiting.append(job := _Job(matrices, asyncio.get_running_loop().create_future()))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await job.answer

    async def _work(self) -> None:
        while self._waiting:
            jobs, ends = [], [0]
            while self._waiting and ends[-1] < _BATCH_ROWS:
                jobs.append(self._waiting.popleft())
                ends.append(ends[-1] + jobs[-1].rows)
            joined = [np.concatenate(parts) for parts in zip(*(job.matrices for job in jobs), strict=True)]
            (outputs,) = await asyncio.gather(asyncio.to_thread(self._model, joined), return_exceptions=True)
            for job, start, stop in zip(jobs, ends, ends[1:], strict=False):
                if job.answer.cancelled():
                    continue
                if isinstance(outputs, BaseException):
                    job.answer.set_exception(outputs)
                else:
                    job.answer.set_result({name: values[start:stop] for name, values in outputs.items()})
