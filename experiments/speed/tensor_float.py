"""What TensorFloat-32 would do to a fit, by rounding the factors of every float32 product as such a GPU does.

python -m experiments.speed.tensor_float
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import tensorflow as tf
from tensorflow.python.ops import gen_math_ops

from experiments.paper import classification
from experiments.records import Records, markdown
from mvdgp_tf import MvDGPClassifier, MvDGPRegressor
from mvdgp_tf.data import datasets
from mvdgp_tf.engine import reuse
from mvdgp_tf.layers import routines

_PRODUCTS = ("mat_mul", "batch_mat_mul", "batch_mat_mul_v2", "batch_mat_mul_v3")


def _rounded(x: tf.Tensor) -> tf.Tensor:
    """To 10 bits after the point, if TensorFlow's switch is on when this runs."""
    is_on = tf.numpy_function(
        lambda: np.float32(tf.config.experimental.tensor_float_32_execution_enabled()), [], tf.float32
    )
    bits = tf.bitwise.bitwise_and(tf.bitcast(x, tf.int32) + 2**12, -(2**13))
    return x + tf.stop_gradient(tf.ensure_shape(is_on, []) * (tf.bitcast(bits, tf.float32) - x))


@contextmanager
def emulated() -> Iterator[None]:
    """Matrix products, and those in their gradients, round like a GPU's."""

    def rounding(product: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
        def call(a: tf.Tensor, b: tf.Tensor, *arguments: Any, **options: Any) -> tf.Tensor:
            factors = (_rounded(a), _rounded(b)) if a.dtype == tf.float32 else (a, b)
            return product(*factors, *arguments, **options)

        return call

    with ExitStack() as stack:
        for forget_traces in (routines._traced.cache_clear, reuse._kept.clear):
            forget_traces()
            stack.callback(forget_traces)
        for name in _PRODUCTS:
            stack.enter_context(mock.patch.object(gen_math_ops, name, rounding(getattr(gen_math_ops, name))))
        yield


def unguarded() -> AbstractContextManager[Any]:
    """The package's attempts to switch TensorFloat-32 off do nothing."""
    return mock.patch.object(tf.config.experimental, "enable_tensor_float_32_execution", lambda _: None)


def scores(task: str, mode: str) -> dict[str, float]:
    """Of the guided model, which trains in float32, on a fifth of the rows."""
    views, y = datasets.load_regression(task) if task == "energy" else classification.load(task)
    test, train = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) // 5])
    model = (MvDGPRegressor if task == "energy" else MvDGPClassifier)(pretrain="closed_form")
    with ExitStack() as stack:
        for context in MODES[mode]:
            stack.enter_context(context())
        try:
            model.fit(classification.take(views, train), y[train])
        except (FloatingPointError, np.linalg.LinAlgError):
            return {"diverged": 1}
        given = classification.take(views, test), y[test]
        return {"score": model.score(*given), "log density": model.log_density(*given).mean()}


MODES: dict[str, tuple[Any, ...]] = {"plain": (), "emulated": (emulated,), "emulated, unguarded": (emulated, unguarded)}


def main() -> None:
    records = Records("tensor_float")
    for task in ("energy", "MFeat"):
        for mode in MODES:
            records.once({"task": task, "mode": mode}, scores, task, mode)
    print(markdown(pd.DataFrame(records.rows)))


if __name__ == "__main__":
    main()
