"""Records what a release stores and offers: `python tests/compatibility/record.py FOLDER`, with it installed."""

import argparse
import inspect
import json
import pickle
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

PUBLIC_MODULES = (
    *("mvdgp_tf", "mvdgp_tf.keras", "mvdgp_tf.data.datasets", "mvdgp_tf.data.tables"),
    *("mvdgp_tf.analysis.metrics", "mvdgp_tf.analysis.plots", "mvdgp_tf.analysis.report"),
)
# The Keras classes have many methods for their own use. These are the ones that the manual or Keras teaches.
TAUGHT = {
    "MvDGP": "from_data compile fit evaluate predict train_on_batch test_on_batch predict_on_batch save save_weights "
    "load_weights export get_config from_config elbo log_density predict_distribution predict_outputs embed "
    "kl_by_layer named_parameters view_layers shared_layers view_names",
    "FusedGPLayer": "predict prior_kl sample Z base_kernel",
    "ViewConcatenate": "call get_config",
    "TensorBoard": "",
    "NaturalGradient": "handled_variables",
}


def data():
    """Views with a text column, a missing view and a NaN cell; and their signal."""
    x = np.random.RandomState(0).normal(size=(24, 5))
    signal = x[:, 0] + x[:, 3]
    look = pd.DataFrame({"colour": np.where(x[:, 2] > 0, "red", "green"), "shine": x[:, 3]})
    size = x[:, :2].copy()
    size[:3], size[5, 1] = np.nan, np.nan
    return {"size": size, "look": look}, {"size": size, "rest": x[:, 2:]}, signal


def answers(name, model):
    with_text, numbers, _ = data()
    if name == "gplvm":
        return {"latents": model.transform(numbers), "imputed": model.impute(numbers)["size"]}
    views = with_text if name == "classifier" else numbers
    complete = {key: view[6:] for key, view in views.items()}
    network = getattr(model, "model_", model)
    return {**network.predict_outputs(views), "complete": model.predict(complete)}


def fit_models():
    from mvdgp_tf import DeepGPLVM, MvDGP, MvDGPClassifier, MvDGPRegressor

    with_text, numbers, signal = data()
    tiny = {"view_layers": (2,), "shared_layers": (), "num_inducing": 4, "prediction_samples": 4}
    quick = {**tiny, "epochs": 6, "dnn_epochs": 10}
    fruit = np.array(["fig", "pear", "plum"])[np.digitize(signal, [-0.5, 0.5])]
    yield "classifier", MvDGPClassifier(**quick).fit(with_text, fruit)
    yield "regressor", MvDGPRegressor(**quick).fit(numbers, np.column_stack([10 + 3 * signal, -signal]))
    yield "sghmc", MvDGPClassifier(**quick | {"epochs": 18}, inference="sghmc").fit(numbers, signal > 0)
    yield "natural", MvDGPRegressor(**quick, natural_gradient=True, mean_function="network").fit(numbers, signal)
    bare = MvDGP.from_data(numbers, signal, **tiny | {"view_layers": (2, 1), "covariance": "full"}, dtype="float64")
    bare.compile("adam", metrics=["mae"])
    bare.fit(numbers, signal, epochs=3, verbose=0)
    yield "bare", bare
    yield "gplvm", DeepGPLVM(2, (2,), num_inducing=4, epochs=1).fit(numbers)


def arguments(function):
    if inspect.isclass(function) and inspect.ismethoddescriptor(function.__init__) and issubclass(function, Exception):
        return []  # it has the built-in constructor, which has no signature
    parameters = inspect.signature(function).parameters.values()
    return [
        [part.name, part.kind.name, part.default is not part.empty]
        for part in parameters
        if part.kind not in (part.VAR_POSITIONAL, part.VAR_KEYWORD)
    ]


def members(kind):
    if kind.__name__ in TAUGHT:
        return TAUGHT[kind.__name__].split()
    own = [base for base in kind.__mro__ if base.__module__.startswith("mvdgp_tf")]
    return sorted({name for base in own for name in vars(base) if name[0] != "_" and "archive" not in name})


def interface():
    """Each public name with its arguments, and each command with its flags."""
    from mvdgp_tf.cli.parser import build_parser

    items = {"mvdgp_tf.inference.natural_gradient": ["NaturalGradient"]}
    for path in PUBLIC_MODULES:
        module = import_module(path)
        own = [key for key, part in vars(module).items() if getattr(part, "__module__", "") == path and key[0] != "_"]
        items[path] = getattr(module, "__all__", own)
    names = {}
    for path, listed in items.items():
        for name in listed:
            item = getattr(import_module(path), name)
            names[f"{path}:{name}"] = arguments(item) if callable(item) else []
            for member in members(item) if inspect.isclass(item) else ():
                part = getattr(item, member)
                names[f"{path}:{name}.{member}"] = arguments(part) if inspect.isroutine(part) else []
    (commands,) = (part for part in build_parser()._actions if isinstance(part, argparse._SubParsersAction))
    flags = {name: sorted(parser._option_string_actions) for name, parser in commands.choices.items()}
    return {"names": names, "flags": flags}


if __name__ == "__main__":
    import tensorflow as tf

    tf.config.run_functions_eagerly(True)
    folder, expected = Path(sys.argv[1]), {}
    for name, model in fit_models():
        model.save(folder / f"{name}.keras")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        expected |= {f"{name}/{key}": values for key, values in answers(name, model).items()}
        if name == "natural":
            model.model_.save_weights(folder / "natural.weights.h5")
        if name == "bare":
            logs = model.fit(*data()[1:], epochs=2, verbose=0).history
            np.savetxt(folder / "bare_trained_on.txt", [logs["loss"], logs["mae"]])
    np.savez_compressed(folder / "expected.npz", **expected)
    lines = [
        f'"{group}": {{\n'
        + ",\n".join(f" {json.dumps(key)}: {json.dumps(part)}" for key, part in parts.items())
        + "\n}"
        for group, parts in interface().items()
    ]
    (folder / "interface.json").write_text("{" + ",\n".join(lines) + "}\n")
