"""Results that are kept as they come, so that an experiment can be stopped and resumed."""

import json
import multiprocessing
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd

RESULTS = Path(os.environ.get("MVDGP_RESULTS_DIR", Path(__file__).with_name("results")))


class Records:
    """One line of JSON per run in `results/NAME.jsonl`. Delete the file to measure again."""

    def __init__(self, name: str) -> None:
        self.path = RESULTS / f"{name}.jsonl"

    @property
    def rows(self) -> list[dict[str, Any]]:
        lines = self.path.read_text(encoding="utf-8").splitlines() if self.path.exists() else []
        return [json.loads(line) for line in lines]

    def once(
        self, key: Mapping[str, Any], measure: Callable[..., Mapping[str, Any]], *arguments: Any, again: bool = False
    ) -> dict[str, Any]:
        """The newest stored row for `key`, which is measured first if there is none, or if `again`.

        A row is appended in one write, so several processes can share the file.
        """
        for row in () if again else reversed(self.rows):
            if all(row.get(name) == value for name, value in key.items()):
                return row
        line = json.dumps({**key, **_rounded(measure(*arguments))})
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="utf-8") as file:
            file.write(line + "\n")
        print(line, flush=True)
        return json.loads(line)


def peak_memory() -> float:
    """This process's peak resident memory in MB, on Linux. Unlike getrusage's, it is not inherited from the parent."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """So that a measurement starts cold, and its memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def markdown(table: pd.DataFrame) -> str:
    cells = table.astype(object).where(table.notna(), "")
    rows = [list(table.columns), ["---"] * table.shape[1], *cells.to_numpy().tolist()]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def _rounded(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _rounded(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(part) for part in value]
    return value if value is None or isinstance(value, str | int) else float(f"{value:.5g}")
