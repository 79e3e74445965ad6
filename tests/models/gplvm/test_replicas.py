import os
import subprocess
import sys

# Devices can be split only before TensorFlow starts, so this runs in a process of its own.
SCRIPT = """
import pickle, sys
import numpy as np, tensorflow as tf

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
from mvdgp_tf import DeepGPLVM

rows = np.sin(np.random.default_rng(0).normal(size=(21, 1)) * [1, 2, 3])
rows[::2, 0] = rows[1::2, 1] = np.nan
one, two = (
    DeepGPLVM(2, num_inducing=5, batch_size=7, epochs=1, strategy=strategy).fit(rows)
    for strategy in (None, tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))
)
expected = one.model_.named_variables()
for name, variable in two.model_.named_variables().items():
    for copy in two.strategy.experimental_local_results(variable):
        np.testing.assert_allclose(copy.numpy(), expected[name].numpy(), rtol=1e-5, atol=1e-6, err_msg=name)
np.testing.assert_allclose(two.impute(rows[:1]), one.impute(rows[:1]), atol=1e-6)
assert pickle.loads(pickle.dumps(two)).strategy is None
two.export(sys.argv[1])
"""


def test_two_replicas_with_uneven_shares_give_the_model_of_one(tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT, str(tmp_path / "1")],
        capture_output=True,
        text=True,
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
    )
    assert result.returncode == 0, result.stderr[-3000:]
    assert (tmp_path / "1" / "saved_model.pb").exists()
