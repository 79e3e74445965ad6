from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from mvdgp_tf.cli import devices, main


def test_without_a_gpu_it_says_so_and_times_the_cpu(monkeypatch, capsys, eager):
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind=None: [])
    for name, value in {"_BATCH_SIZE": 16, "_STEPS": 2, "_INDUCING": 4, "_DEFAULT_MODEL_ROWS": 30}.items():
        monkeypatch.setattr(devices, name, value)
    assert main(["devices"]) == 0
    printed = capsys.readouterr()
    assert "no GPU" in printed.err
    for line, expected in zip(printed.out.splitlines()[1:], ("paper's", "default"), strict=True):
        model, name, rate, speed_up, difference = line.split()
        assert (model, name, speed_up, float(difference)) == (expected, "CPU", "1.0", 0) and rate != "0"


@pytest.mark.parametrize(("error", "status"), [(1e-4, 0), (0.1, 1), (np.nan, 1)])
def test_a_gpu_that_disagrees_with_the_cpu_fails_the_check(monkeypatch, capsys, error, status):
    runs = iter([(0.0, 100.0), (0.0, 500.0), (error, 1200.0)])
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind=None: [SimpleNamespace(name="/device:GPU:0")])
    monkeypatch.setattr(devices, "_fit", lambda xla: devices._Run(*map(np.float64, next(runs))))
    monkeypatch.setattr(devices, "_fit_default_model", lambda: devices._Run(np.float64(0), 50.0))
    assert main(["devices"]) == status
    printed = capsys.readouterr()
    assert printed.out.splitlines()[3].split()[1:5] == ["GPU:0,", "XLA", "1,200", "12.0"]
    assert ("on GPU:0, XLA, with the paper's model, differ" in printed.err) == bool(status)
