"""The array operations that let one formula serve both the fit, in NumPy, and the model's graph, in TensorFlow."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Array = Any
"""A NumPy array or a tensor."""


class ArrayLibrary(NamedTuple):
    """Most have NumPy's names and meanings."""

    where: Callable[[Array, Array, Array], Array]
    """In an ONNX export it lets a NaN through from either side, unless `isnan` is its test or NaN is one side."""
    isnan: Callable[[Array], Array]
    equal: Callable[[Array, Array], Array]
    maximum: Callable[[Array, Array], Array]
    minimum: Callable[[Array, Array], Array]
    exp: Callable[[Array], Array]
    log: Callable[[Array], Array]
    asinh: Callable[[Array], Array]
    as_float: Callable[[Array], Array]
    columns: Callable[[Array, np.ndarray], Array]
    """Takes columns by position."""
    side_by_side: Callable[[list[Array]], Array]
    row_sums: Callable[[Array], Array]
    """From [N, D] to [N, 1]."""
    times_transposed: Callable[[Array, Array], Array]
    repeat_if_any: Callable[[Array, int, Callable[..., tuple[Array, ...]], tuple[Array, ...]], tuple[Array, ...]]
    """Applies a step to a state some times over, unless its first argument is all zeros."""


def _repeat_if_any(
    needed: Array, count: int, step: Callable[..., tuple[Array, ...]], state: tuple[Array, ...]
) -> tuple[Array, ...]:
    for _ in range(count if needed.any() else 0):
        state = step(*state)
    return state


IN_NUMPY = ArrayLibrary(
    where=np.where,
    isnan=np.isnan,
    equal=np.equal,
    maximum=np.maximum,
    minimum=np.minimum,
    exp=np.exp,
    log=np.log,
    asinh=np.arcsinh,
    as_float=lambda x: x.astype(float),
    columns=lambda x, places: x[:, places],
    side_by_side=np.hstack,
    row_sums=lambda x: x.sum(1, keepdims=True),
    times_transposed=lambda a, b: a @ b.T,
    repeat_if_any=_repeat_if_any,
)
