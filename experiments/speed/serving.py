"""Eight clients against `mvdgp serve` on loopback: throughput, latency, errors and the server's memory.

python -m experiments.speed.serving                  # an ONNX file and a SavedModel; needs Linux and the `serve` extra
python -m experiments.speed.serving ../release       # and the server of another checkout, with its own default model
"""

import argparse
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
import pandas as pd

from experiments.records import Records, markdown
from experiments.speed.tasks import HERE, VIEWS, environment, in_checkout

CLIENTS = 8
ROWS_PER_REQUEST = (1, 100)


class Case(NamedTuple):
    body: bytes
    probabilities: np.ndarray


def make_cases(answers: Any, rows: int) -> list[Case]:
    """Requests with their right answers. Every fourth leaves a view out."""
    generator = np.random.default_rng(0)
    cases = []
    for index in range(32):
        chosen = generator.integers(len(answers["X"]), size=rows)
        views = {name: answers["X"][chosen, at] for name, at in VIEWS.items() if index % 4 or name != "errors"}
        inputs = [
            {"name": name, "datatype": "FP64", "shape": view.shape, "data": view.ravel().tolist()}
            for name, view in views.items()
        ]
        expected = answers["whole" if index % 4 else "without"][chosen]
        cases.append(Case(json.dumps({"inputs": inputs}).encode(), expected.ravel()))
    return cases


@contextmanager
def running_server(checkout: Path, export: Path) -> Iterator[tuple[int, int]]:
    """Its process id and port."""
    command = [sys.executable, "-m", "mvdgp_tf", "serve", str(export), "--port", "0", "--name", "model"]
    log = export.with_name("server.log")
    place = environment(checkout)
    with log.open("w") as stderr, subprocess.Popen(command, stderr=stderr, cwd=checkout, env=place) as process:
        try:
            while True:
                address = re.search(r"127\.0\.0\.1:(\d+)/", log.read_text())
                if address:
                    break
                if process.poll() is not None:
                    raise RuntimeError(f"The server did not start: {log.read_text()}")
                time.sleep(0.2)
            yield process.pid, int(address[1])
        finally:
            process.send_signal(signal.SIGINT)


def client(port: int, cases: list[Case], deadline: float) -> list[tuple[float, Case, bytes]]:
    """Each request's seconds and answer. The next is sent as soon as one is answered."""
    outcomes = []
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        for case in cycle(cases):
            began = time.perf_counter()
            if began >= deadline:
                break
            connection.request("POST", "/v2/models/model/infer", case.body)
            content = connection.getresponse().read()
            outcomes.append((time.perf_counter() - began, case, content))
    return outcomes


def is_right(case: Case, content: bytes) -> bool:
    outputs = {output["name"]: output["data"] for output in json.loads(content).get("outputs", ())}
    return np.allclose(outputs.get("probabilities", np.nan), case.probabilities, 0, 1e-4)


def measure(pid: int, port: int, cases: list[Case], seconds: float) -> dict[str, Any]:
    began = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client, port, cases[i:] + cases[:i], began + seconds) for i in range(CLIENTS)]
    elapsed = time.perf_counter() - began
    outcomes = [outcome for done in clients for outcome in done.result()]
    median, slow = 1000 * np.percentile([latency for latency, *_ in outcomes], [50, 99])
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return {
        "requests/s": len(outcomes) / elapsed,
        "median ms": median,
        "99% ms": slow,
        "errors": sum(not is_right(*outcome[1:]) for outcome in outcomes),
        "peak MB": int(status["VmHWM"].split()[0]) * 1024 / 1e6,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release", type=Path, nargs="?")
    parser.add_argument("--seconds", type=float, default=8)
    arguments = parser.parse_args()
    records = Records("serving")
    sources = {HERE: {"ONNX": "model.onnx", "SavedModel": "1"}}
    sources |= {arguments.release: {"release": "1"}} if arguments.release else {}
    for checkout, exports in sources.items():
        with tempfile.TemporaryDirectory() as folder:
            in_checkout(checkout, "served_model", folder, *exports.values())
            answers = dict(np.load(Path(folder, "answers.npz")))
            for name, export in exports.items():
                with running_server(checkout, Path(folder, export)) as server:
                    for rows in ROWS_PER_REQUEST:
                        cases = make_cases(answers, rows)
                        measure(*server, cases, 1)
                        key = {"server": name, "rows": rows}
                        records.once(key, measure, *server, cases, arguments.seconds, again=True)
    print(markdown(pd.DataFrame(records.rows).drop_duplicates(["server", "rows"], keep="last").round(1)))


if __name__ == "__main__":
    main()
