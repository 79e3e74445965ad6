"""The cost of reading a wide table and its transpose, against `pandas.read_csv`.

    python -m experiments.speed.loading

Each reading runs in a process of its own, and the memory is how far it raises that process's peak. Linux only.
"""

import multiprocessing
import re
import tempfile
import time
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import pandas as pd

from mvdgp_tf.data.tables import ReadOptions, read_tables


def write(path: Path, values: np.ndarray, row_prefix: str, column_prefix: str) -> None:
    with path.open("w") as file:
        print("id", *(f"{column_prefix}{at}" for at in range(values.shape[1])), sep=",", file=file)
        for at, row in enumerate(values):
            print(f"{row_prefix}{at}", ",".join(map(str, row.tolist())), sep=",", file=file)


def measure(path: Path, reader: str) -> tuple[float, float]:
    """CPU seconds and MiB."""
    memory = _mebibytes("VmRSS")
    start = time.process_time()
    if reader == "pandas":
        pd.read_csv(path)
    else:
        options = ReadOptions(samples="columns" if path.stem == "transposed" else "rows")
        read_tables({"genes": path}, id_column="id", options=options)
    return time.process_time() - start, _mebibytes("VmHWM") - memory


def _mebibytes(field: str) -> float:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) / 1024


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=500)
    parser.add_argument("--features", type=int, default=20_000)
    parser.add_argument("--decimals", type=int, nargs="+", default=[4, 16])
    arguments = parser.parse_args()
    values = np.random.default_rng(0).lognormal(size=(arguments.samples, arguments.features))

    print("| Table | Decimals | pandas (s) | Ours (s) | Ratio | pandas (MiB) | Ours (MiB) | Ratio |")
    print("|---" * 8 + "|")
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        for decimals in arguments.decimals:
            for name, table, prefixes in (("wide", values, "sg"), ("transposed", values.T, "gs")):
                path = Path(folder, f"{name}.csv")
                write(path, table.round(decimals), prefixes[0], prefixes[1])
                (their_time, their_memory), (our_time, our_memory) = (
                    pool.apply(measure, (path, reader)) for reader in ("pandas", "ours")
                )
                print(
                    f"| {name} | {decimals} | {their_time:.1f} | {our_time:.1f} | {our_time / their_time:.2f} "
                    f"| {their_memory:.0f} | {our_memory:.0f} | {our_memory / their_memory:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
