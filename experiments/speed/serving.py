"""Eight clients against `mvdgp serve` for 30 s on loopback: errors, latency, and the server's memory over time.

python -m experiments.serving

The model is a default classifier of the breast-cancer table as three views. Memory and CPU time are read from `ps`.
"""

import http.client
import json
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import load_breast_cancer

import mvdgp_tf
from experiments.records import RESULTS

CLIENTS, SECONDS, WARM_UP_SECONDS, MEMORY_EVERY_SECONDS = 8, 30, 3, 5
ROWS_PER_REQUEST = (1, 100)
VIEWS = {"means": slice(0, 10), "errors": slice(10, 20), "worst": slice(20, 30)}
RESULT = RESULTS / "serving.json"


class Case(NamedTuple):
    body: bytes
    probabilities: np.ndarray


def make_cases(model: Any, X: np.ndarray, rows: int) -> list[Case]:
    """Requests with their right answers. Every fourth leaves a view out."""
    generator, cases = np.random.default_rng(0), []
    for index in range(32):
        batch = X[generator.integers(len(X), size=rows)]
        views = {name: batch[:, columns] for name, columns in VIEWS.items() if index % 4 or name != "errors"}
        inputs = [
            {"name": name, "datatype": "FP64", "shape": view.shape, "data": view.ravel().tolist()}
            for name, view in views.items()
        ]
        cases.append(Case(json.dumps({"inputs": inputs}).encode(), model.predict_proba(views).ravel()))
    return cases


@contextmanager
def running_server(export: Path) -> Iterator[tuple[int, int]]:
    """Its process id and port."""
    command = [sys.executable, "-m", "mvdgp_tf", "serve", str(export), "--port", "0", "--name", "model"]
    log = export.with_name("server.log")
    with log.open("w") as stderr, subprocess.Popen(command, stderr=stderr) as process:
        try:
            while not (address := re.search(r"127\.0\.0\.1:(\d+)/", log.read_text())):
                if process.poll() is not None:
                    raise RuntimeError(f"The server did not start: {log.read_text()}")
                time.sleep(0.2)
            yield process.pid, int(address[1])
        finally:
            process.send_signal(signal.SIGINT)


def client(port: int, cases: list[Case], deadline: float) -> list[tuple[float, bool]]:
    """Each request's seconds, and whether its answer was right. The next is sent as soon as one is answered."""
    outcomes = []
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=SECONDS)) as connection:
        for case in cycle(cases):
            if (began := time.perf_counter()) >= deadline:
                break
            try:
                connection.request("POST", "/v2/models/model/infer", case.body)
                content = connection.getresponse().read()
                seconds = time.perf_counter() - began
                outputs = {output["name"]: output["data"] for output in json.loads(content)["outputs"]}
                outcomes.append((seconds, np.allclose(outputs["probabilities"], case.probabilities, 0, 1e-4)))
            except (OSError, http.client.HTTPException, KeyError, ValueError):
                connection.close()
                outcomes.append((time.perf_counter() - began, False))
    return outcomes


def resident_mib(pid: int) -> int:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) // 1024


def cpu_seconds(pid: int) -> float:
    clock = subprocess.check_output(["ps", "-o", "time=", "-p", str(pid)], text=True)
    return sum(float(part) * 60**place for place, part in enumerate(reversed(clock.split(":"))))


def measure(pid: int, port: int, cases: list[Case], seconds: int) -> dict[str, Any]:
    cpu_before, began, memory = cpu_seconds(pid), time.perf_counter(), {}
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client, port, cases[i:] + cases[:i], began + seconds) for i in range(CLIENTS)]
        for second in range(0, seconds + 1, MEMORY_EVERY_SECONDS):
            time.sleep(max(began + second - time.perf_counter(), 0))
            memory[second] = resident_mib(pid)
    latencies, right = zip(*(outcome for finished in clients for outcome in finished.result()), strict=True)
    return {
        "requests": len(right),
        "errors": len(right) - int(sum(right)),
        "requests_per_second": round(len(right) / (time.perf_counter() - began), 1),
        "latency_ms": {f"p{q}": round(1000 * float(np.percentile(latencies, q)), 1) for q in (50, 95, 99)},
        "server_cpu_ms_per_request": round(1000 * (cpu_seconds(pid) - cpu_before) / len(right), 1),
        "memory_mib_by_second": memory,
    }


def as_table(runs: list[dict[str, Any]]) -> str:
    lines = [
        "| Rows per request | Requests | Errors | Requests/s | Median (ms) | 95% (ms) | 99% (ms) "
        f"| Server CPU per request (ms) | Memory every {MEMORY_EVERY_SECONDS} s (MiB) |",
        "|---" * 9 + "|",
    ]
    for run in runs:
        counts = (run["rows_per_request"], run["requests"], run["errors"], run["requests_per_second"])
        cells = [f"{value:,.0f}" for value in (*counts, *run["latency_ms"].values(), run["server_cpu_ms_per_request"])]
        lines.append(f"| {' | '.join(cells)} | {', '.join(map(str, run['memory_mib_by_second'].values()))} |")
    return "\n".join(lines)


def main() -> None:
    X, y = load_breast_cancer(return_X_y=True)
    model = mvdgp_tf.MvDGPClassifier(view_columns=VIEWS, pretrain="closed_form").fit(X, y)
    runs = []
    with tempfile.TemporaryDirectory() as folder:
        model.export(export := Path(folder, "1"))
        with running_server(export) as (pid, port):
            for rows in ROWS_PER_REQUEST:
                cases = make_cases(model, X, rows)
                measure(pid, port, cases, WARM_UP_SECONDS)
                runs.append({"rows_per_request": rows, **measure(pid, port, cases, SECONDS)})
    RESULT.parent.mkdir(parents=True, exist_ok=True)
    RESULT.write_text(json.dumps({"clients": CLIENTS, "seconds": SECONDS, "runs": runs}, indent=1) + "\n")
    print(as_table(runs))


if __name__ == "__main__":
    main()
