"""Training throughput on 1 to n GPUs, with and without XLA.

python -m experiments.devices
python -m experiments.devices --logical-cpus 2     # tries the command where there is no GPU
"""

import argparse
import time

import pandas as pd
import tensorflow as tf

from experiments.records import in_new_process, markdown
from experiments.speed.problems import PROBLEMS
from mvdgp_tf import MvDGP


def logical_cpus(count: int) -> list[str]:
    """Split the CPU. TensorFlow allows that only before its first operation."""
    parts = [tf.config.LogicalDeviceConfiguration()] * count
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
    return [f"CPU:{index}" for index in range(count)]


def rows_per_second(count: int, xla: bool, arguments: argparse.Namespace) -> float:
    devices = logical_cpus(count) if arguments.logical_cpus else [f"GPU:{index}" for index in range(count)]
    batch_size = count * arguments.rows_per_device
    views, y = PROBLEMS["CoverType"].data(batch_size * arguments.steps)
    layers = {"view_layers": (16,), "shared_layers": (16, 16), "num_inducing": 256, "covariance": "diagonal"}
    with tf.distribute.MirroredStrategy(devices).scope():
        model = MvDGP.from_data(views, y, dtype=arguments.dtype, **layers)
        model.compile("adam", jit_compile=xla)
    model.fit(views, y, batch_size, steps_per_epoch=2, verbose=0)
    started = time.perf_counter()
    model.fit(views, y, batch_size, verbose=0)
    return len(y) / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--logical-cpus", type=int, default=0)
    parser.add_argument("--rows-per-device", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--dtype", choices=("float32", "float64"), default="float32")
    arguments = parser.parse_args()
    available = arguments.logical_cpus or len(tf.config.list_physical_devices("GPU"))
    if not available:
        parser.error("TensorFlow sees no GPU. To try the command on the CPU, pass --logical-cpus 2.")
    rows = [
        {"devices": count, "XLA": xla, "rows per second": round(in_new_process(rows_per_second, count, xla, arguments))}
        for count in range(1, available + 1)
        for xla in (False, True)
    ]
    print(markdown(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
