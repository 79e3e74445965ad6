"""How Keras's methods take options and callbacks and return scores, for the methods that `ViewModel` writes anew."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mvdgp_tf import private
from mvdgp_tf.keras import keras, refuse_keras3

Callbacks = Sequence[keras.callbacks.Callback] | None
Scores = Any
"""As in Keras: the loss alone, a list of it and the metrics, or with `return_dict` a dict of them."""

_LOADER_OPTIONS = ("max_queue_size", "workers", "use_multiprocessing")
"""Keras's options for its own data loaders, which have nothing to act on here."""


def refuse_unknown_options(method: str, options: Mapping[str, object]) -> None:
    """Let through the keywords that Keras's method knows and ours can ignore, and no others.

    :param method: its name, for the message.
    :param options: the keywords that its signature does not name.
    :raises TypeError: for any other keyword.
    """
    for name in options:
        if name not in _LOADER_OPTIONS and not private.is_validation_option(name):
            raise TypeError(f"{method}() got an unexpected keyword argument {name!r}.")


def callback_list(
    model: keras.Model, callbacks: Callbacks, verbose: int | str, steps: int | None
) -> keras.callbacks.CallbackList:
    """Gather the listeners of one `predict` or `evaluate`.

    :param model: the model that they listen to.
    :param callbacks: the user's; or the list of a running `fit`, which is used as it is.
    :param verbose: Keras's 0, 1, 2 or "auto". Any but 0 adds a progress bar.
    :param steps: how many batches there will be, if that is known.
    :return: the list.
    """
    if isinstance(callbacks, keras.callbacks.CallbackList):
        return callbacks
    for callback in callbacks or ():
        refuse_keras3(callback, "callbacks")
    if verbose == "auto":
        verbose = 1
    return keras.callbacks.CallbackList(
        callbacks, model=model, add_progbar=bool(verbose), verbose=verbose, epochs=1, steps=steps
    )


def as_scores(logs: Mapping[str, Any], return_dict: bool) -> Scores:
    """Put logs in the form in which Keras returns them.

    :param logs: tensors or numbers by name, with "loss" first.
    :param return_dict: whether to keep the names.
    :return: Python numbers, or arrays for metrics that are not scalars, as `Scores`.
    """
    scores = {}
    for name, score in logs.items():
        array = np.asarray(score)
        scores[name] = array.item() if array.ndim == 0 else array
    if return_dict:
        return scores
    return list(scores.values()) if len(scores) > 1 else scores["loss"]
