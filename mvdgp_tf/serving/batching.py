"""Answers concurrent requests with one call of the model, whose fixed cost is most of a small request's."""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mvdgp_tf.data.views import Matrix
from mvdgp_tf.serving.exported import Outputs

_BATCH_ROWS = 64
"""From about this many, a call's cost is in its rows."""
_PIECE_ROWS = 256


class _Job(NamedTuple):
    matrices: Sequence[np.ndarray]
    answer: "asyncio.Future[Outputs]"

    @property
    def rows(self) -> int:
        return len(self.matrices[0])


class Batcher:
    """Runs `model` in threads, so that the server stays responsive. A row's answer must not depend on the others.

    No request waits for company: a batch is whatever arrived while the last one was running.

    :param model: A function from a matrix for each view to the outputs by name.
    """

    def __init__(self, model: Callable[[Sequence[Matrix]], Outputs]) -> None:
        self._model = model
        # More would only share the cores, and each keeps memory of its own.
        self._threads = ThreadPoolExecutor(os.cpu_count())
        self._waiting: deque[_Job] = deque()
        self._worker: asyncio.Task[None] | None = None

    async def run(self, matrices: Sequence[Matrix]) -> Outputs:
        """Answer one request.

        :param matrices: Its checked numbers, [N, D] for each view.
        :return: The model's outputs for those rows.
        """
        if matrices[0].shape[0] >= _BATCH_ROWS or any(map(sparse.issparse, matrices)):
            return await self._in_pieces(matrices)
        job = _Job(matrices, asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await job.answer

    def _call(self, matrices: Sequence[Matrix]) -> "asyncio.Future[Outputs]":
        return asyncio.get_running_loop().run_in_executor(self._threads, self._model, matrices)

    async def _in_pieces(self, matrices: Sequence[Matrix]) -> Outputs:
        """One after another, so that other requests get their turns in between."""
        starts = range(0, max(matrices[0].shape[0], 1), _PIECE_ROWS)
        parts = [await self._call([matrix[start : start + _PIECE_ROWS] for matrix in matrices]) for start in starts]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    async def _work(self) -> None:
        while self._waiting:
            jobs: list[_Job] = []
            ends = [0]
            while self._waiting and ends[-1] < _BATCH_ROWS:
                jobs.append(self._waiting.popleft())
                ends.append(ends[-1] + jobs[-1].rows)
            joined = [np.concatenate(parts) for parts in zip(*(job.matrices for job in jobs), strict=True)]
            (outputs,) = await asyncio.gather(self._call(joined), return_exceptions=True)
            for job, start, stop in zip(jobs, ends, ends[1:], strict=False):
                if job.answer.cancelled():
                    continue
                if isinstance(outputs, BaseException):
                    job.answer.set_exception(outputs)
                else:
                    job.answer.set_result({name: values[start:stop] for name, values in outputs.items()})
