"""The Keras that this package runs on.

GPflux is built on Keras 2 (`tf_keras`), while `import keras` and `tf.keras` give Keras 3. Take callbacks, optimisers
and metrics from here.
"""

import tf_keras as keras
from tf_keras import callbacks, metrics, optimizers

__all__ = ["callbacks", "keras", "metrics", "optimizers"]


def refuse_keras3(candidate: object, module: str) -> None:
    """Stop a Keras 3 object early, since Keras 2 would fail on it later with a message that does not say why.

    :param candidate: what the user passed.
    :param module: where its replacement is found: "callbacks", "metrics" or "optimizers".
    :raises TypeError: if `candidate` comes from Keras 3.
    """
    if any(base.__module__.startswith("keras.") for base in type(candidate).__mro__):
        name = type(candidate).__name__
        raise TypeError(
            f"{name} is a Keras 3 object, but GPflux models run on Keras 2 (tf_keras). "
            f"Use `from mvdgp_tf.keras import {module}` and take or subclass {name}'s counterpart from there."
        )
