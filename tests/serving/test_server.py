"""The real server, in a process of its own, on loopback."""

import base64
import gzip
import http.client
import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from mvdgp_tf import MvDGPClassifier
from mvdgp_tf.data.schema import ViewSchema
from mvdgp_tf.serving import MAX_ROWS

pytest.importorskip("mlserver")
from mlserver.errors import MLServerError
from mlserver.types import RequestInput

from mvdgp_tf.serving.inputs import decode_inputs

MODEL = "/v2/models/my_model"
INFER = f"{MODEL}/infer"
LIMIT = 2**20


class Server(NamedTuple):
    port: int
    model: MvDGPClassifier

    def ask(self, route, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            payload = json.dumps(body) if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", route, payload, headers or {})
            response = connection.getresponse()
            return response.status, json.loads(response.read() or "null")
        finally:
            connection.close()

    def infer(self, *inputs, **fields):
        status, answer = self.ask(INFER, request(*inputs, **fields))
        assert status == 200, answer
        return {output["name"]: np.reshape(output["data"], output["shape"]) for output in answer["outputs"]}


def tensor(name, rows, **changes):
    return {"name": name, "datatype": "FP64", "shape": [len(rows), len(rows[0])], "data": rows, **changes}


def strings(name, cells):
    return {"name": name, "datatype": "BYTES", "shape": [len(cells)], "data": cells}


def request(*inputs, **fields):
    return {"inputs": list(inputs), **fields}


SCAN = tensor("scan", [[0.1, 0.2, 0.3]])


@contextmanager
def running(command, folder):
    """The server's port. It must say nothing but its address, and stop cleanly."""
    command = [*command, "--port", "0", "--max-request-bytes", "1M"]
    environment = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    process = subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True)
    try:
        first_line = process.stderr.readline()
        address = re.match(r"Serving .* at http://127\.0\.0\.1:(\d+)/v2/models/my_model ", first_line)
        assert address, f"TensorFlow's noise, or a failure: {first_line}"
        yield int(address[1])
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60)[1], process.returncode) == ("", 0)
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    generator, folder = np.random.default_rng(0), tmp_path_factory.mktemp("serving")
    blood = pd.DataFrame({"iron": 1e8 + generator.normal(size=40), "group": generator.choice(["A", "B"], 40)})
    views = {"blood test": blood, "scan": generator.normal(size=(40, 3))}
    views["note"] = ["a clear scan" if value > 0 else "dark spots" for value in views["scan"][:, 0]]
    model = MvDGPClassifier(pretrain=False, epochs=20, num_inducing=8, encoders={"note": "text"})
    model.fit(views, np.where(views["scan"][:, 0] > 0, "bénin", "<ill>")).save(folder / "my model.keras")

    with running([sys.executable, "-m", "mvdgp_tf", "serve", "my model.keras"], folder) as port:
        yield Server(port, model)
    assert [path.name for path in folder.iterdir()] == ["my model.keras"]


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("/v2", {"name": "mlserver"}),
        ("/v2/health/live", {"live": True}),
        ("/v2/health/ready", {"ready": True}),
        (f"{MODEL}/versions/1/ready", {"name": "my_model", "ready": True}),
    ],
)
def test_health(server, route, fields):
    status, answer = server.ask(route)
    assert status == 200 and fields.items() <= answer.items()


@pytest.mark.parametrize("request_id", ["a 1", "患者", " padded ", "two\r\nlines", "", "x" * 1000], ids=len)
def test_any_string_is_an_id(server, request_id):
    status, answer = server.ask(INFER, request(SCAN, id=request_id))
    assert (status, answer["id"]) == (200, request_id)


def test_metadata_says_how_to_build_a_request(server):
    _, metadata = server.ask(MODEL)
    assert metadata["inputs"][0] == {
        "name": "blood_test",
        "datatype": "FP64",
        "shape": [-1, 2],
        "parameters": {"view": "blood test", "columns": ["iron", "group"], "categories": {"group": ["A", "B"]}},
    }
    outputs = {output["name"]: output for output in metadata["outputs"]}
    assert outputs["label"]["datatype"] == "BYTES"
    assert outputs["probabilities"]["parameters"] == {"classes": ["<ill>", "bénin"]}


def test_answers_are_the_estimators(server):
    generator = np.random.default_rng(1)
    iron, codes, scan = (
        1e8 + generator.normal(size=300),
        generator.integers(2, size=300),
        generator.normal(size=(300, 3)),
    )
    scan[200], scan[201, 1] = np.nan, np.nan
    blood = np.column_stack([iron, codes])
    answer = server.infer(tensor("scan", scan.tolist()), tensor("blood_test", blood, data=blood.ravel().tolist()))
    views = {"scan": scan, "blood test": pd.DataFrame({"iron": iron, "group": np.array(["A", "B"])[codes]})}
    expected = server.model.model_.predict_outputs(views)
    for name in ("probabilities", "aleatoric", "epistemic"):
        np.testing.assert_allclose(answer[name], expected[name], atol=1e-8)
    assert list(answer["label"]) == list(server.model.classes_[expected["label"]])


def test_categories_may_be_sent_as_text_and_a_new_one_is_reported(server):
    written = tensor("blood_test", [["1e8", " b"], ["1e8", "C"]], datatype="BYTES")
    expected = server.infer(tensor("blood_test", [[1e8, 1], [1e8, None]]))["probabilities"]
    np.testing.assert_allclose(server.infer(written)["probabilities"], expected, atol=1e-12)
    assert "'C' not seen in training" in server.ask(INFER, request(written))[1]["parameters"]["warning"]


def decoded(cells, datatype, **fields):
    given = RequestInput(**tensor("x", [cells], datatype=datatype))
    return decode_inputs([given], {"x": ViewSchema("x", len(cells), **fields)}, {})[0][0]


def test_dates_and_ids_are_read_as_in_python():
    fields = {"times": {0: "date", 1: "duration"}, "ignored": (2,)}
    for cells, datatype in ((["2021-03-04", "06:00:00", "P17"], "BYTES"), ([18690, 0.25, None], "FP64")):
        np.testing.assert_array_equal(decoded(cells, datatype, **fields), [18690, 0.25, np.nan])
    with pytest.raises(MLServerError, match="ambiguous"):
        decoded(["03/04/2021", None, None], "BYTES", **fields)
    with pytest.raises(MLServerError, match="neither a string nor null"):
        decoded([18690, None, None], "BYTES", **fields)


@pytest.mark.parametrize(
    ("datatype", "held", "beyond"),
    [
        ("BOOL", [True, 0, 1.0], [0.5, 2, -1]),
        ("INT32", [-(2**31), 2**31 - 1, 3.0], [0.5, 2**31]),
        ("UINT8", [0, 255], [-1, 256]),
        ("INT64", [2**63 - 1], [2**63, -(2**63) - 1]),
        ("FP16", [0.1, 65504], [1e5]),
        ("FP32", [0.1], [1e39]),
    ],
)
def test_a_value_must_fit_its_datatype(datatype, held, beyond):
    np.testing.assert_array_equal(decoded([*held, None], datatype), np.array([*held, None], float))
    for value in beyond:
        with pytest.raises(MLServerError, match=f"column '1', which {datatype} can't hold") as refusal:
            decoded([0, value], datatype)
        assert refusal.value.status_code == 400


def test_an_input_that_is_left_out_is_a_missing_view(server):
    expected = server.model.model_.predict_outputs({"scan": np.array(SCAN["data"])})["probabilities"]
    for inputs in ([SCAN], [SCAN, tensor("blood_test", [[None, None]])]):
        np.testing.assert_allclose(server.infer(*inputs)["probabilities"], expected, atol=1e-8)


def test_a_view_with_an_encoder_takes_raw_text(server):
    notes = ["dark spots", "", None, "a clear café"]
    assert server.ask(MODEL)[1]["inputs"][2] | {"data": notes, "shape": [4]} == strings("note", notes) | {
        "parameters": {"view": "note", "kind": "text"}
    }
    answer = server.infer(strings("note", notes))["probabilities"]
    np.testing.assert_allclose(answer, server.model.predict_proba({"note": notes}), atol=1e-8)
    assert abs(answer[0, 0] - answer[3, 0]) > 1e-4


def test_a_picture_reaches_its_encoder_as_bytes_and_never_as_a_path():
    def decode(*cells):
        encoder = SimpleNamespace(kind="image", transform=lambda items: seen.extend(items) or np.ones((len(items), 2)))
        given = [RequestInput(**strings("photo", list(cells)))]
        return decode_inputs(given, {"photo": ViewSchema("photo", 2)}, {"photo": encoder})

    seen = []
    assert decode(base64.b64encode(b"photo.png").decode(), None, "")[0].shape == (3, 2)
    with pytest.raises(MLServerError, match="Send a picture in base64"):
        decode("photo.png")
    assert seen == [b"photo.png", None, None]


def test_no_rows_and_chosen_outputs(server):
    answer = server.infer({**SCAN, "shape": [0, 3], "data": []}, outputs=[{"name": "probabilities"}], id="a 1")
    assert {name: values.shape for name, values in answer.items()} == {"probabilities": (0, 2)}


def test_concurrent_clients_get_their_own_answers(server):
    rows = np.random.default_rng(2).normal(size=(32, 3)).tolist()
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda row: server.infer(tensor("scan", [row]))["probabilities"][0], rows))
    np.testing.assert_allclose(answers, server.infer(tensor("scan", rows))["probabilities"], atol=1e-10)


REFUSALS = [
    (request(tensor("urine", [[1]])), 400, "Unknown input 'urine'. The model's inputs are ['blood_test', 'scan', "),
    (request(tensor("scan", [[1, 2]])), 400, "its width is 3"),
    (request({**SCAN, "shape": [3]}), 400, "its width is 3"),
    (request({**SCAN, "shape": [2, 3]}), 400, "has 3 values, but its shape [2, 3] needs 6"),
    (request(tensor("scan", [[1, 2, 3], [4, 5], [6, 7, 8, 9]])), 400, "2 values in row 1"),
    (request(tensor("scan", [[1, "2", 3]])), 400, "'2' at row 0, column '1', which is not a finite number"),
    (request(tensor("scan", [[1, 2, {}]])), 400, "not a finite number"),
    (request({**SCAN, "data": 5}), 400, "a list of numbers"),
    (request({**SCAN, "datatype": "BYTES"}), 400, "must be numeric"),
    (request(tensor("scan", [[1, 2, -np.inf]])), 400, "'-Infinity' at row 0, column '2'"),
    (json.dumps(request(SCAN)).replace("0.3", "1e999"), 400, "infinity"),
    (request(tensor("scan", [[1, 2, 10**400]])), 400, "too large for FP64"),
    (request(tensor("blood_test", [[1, "A"]])), 400, "Send a category as its code"),
    (request(tensor("blood_test", [[1, 2]])), 400, "codes are 0 to 1"),
    (request(SCAN, tensor("blood_test", [[1, 0], [2, 1]])), 400, "'scan' has 1, 'blood_test' has 2"),
    (request(strings("note", [5])), 400, "5 at row 0, which is neither a string nor null"),
    (request(strings("note", ["a", "b"]) | {"shape": [1, 2]}), 400, "takes one text a row"),
    (request(SCAN, SCAN), 400, "given twice"),
    (request(), 400, "no inputs"),
    (request(SCAN, outputs=[{"name": "mean"}]), 400, "Unknown output 'mean'"),
    (json.dumps({"inputs": [{}] * 300_000}, separators=",:"), 400, "300,000 entries in 'inputs'"),
    (request(SCAN, outputs=[{}] * 2000), 400, "2,000 entries in 'outputs'"),
    (request({**SCAN, "shape": ["x"] * 2000}), 400, "2,000 entries in 'shape'"),
    ({"instances": []}, 400, "inputs: Field required"),
    ("{", 400, "not valid JSON"),
    (b"\xff\xfe", 400, "not valid JSON"),
    (request(tensor("scan", [[0, 0, 0]] * (MAX_ROWS + 1))), 413, "the limit is 10,000"),
    (b" " * (8 * LIMIT), 413, "1,048,576 bytes"),
]


@pytest.mark.parametrize(("body", "status", "cause"), REFUSALS, ids=[cause for *_, cause in REFUSALS])
def test_a_refusal_names_its_cause_and_the_server_stays_up(server, body, status, cause):
    code, answer = server.ask(INFER, body)
    assert code == status and cause in answer["error"]
    assert len(server.infer(SCAN)["label"]) == 1


def test_values_that_overflow_get_a_finite_answer_or_a_refusal(server):
    status, answer = server.ask(INFER, request(tensor("scan", [[1e308, -1e308, 1e308]])))
    assert "too large" in answer["error"] if status == 400 else None not in answer["outputs"][-1]["data"]


def test_the_size_limit_holds_however_the_request_is_sent(server):
    assert server.ask(INFER, iter([b" " * LIMIT] * 2))[0] == 413
    assert server.ask(INFER, b"", {"Content-Length": str(10**12)})[0] == 413
    assert server.ask(INFER, gzip.compress(b" " * 2 * LIMIT), {"Content-Encoding": "gzip"})[0] == 415


def test_other_routes_are_closed(server):
    assert server.ask("/v2/repository/models/my_model/unload", {})[0] == 404
    assert MODEL in server.ask("/v2/models/other/infer", request(SCAN))[1]["error"]
    assert server.ask(INFER)[0] == 405
    assert server.ask(f"{MODEL}/ready")[0] == 200


def test_an_onnx_file_is_served_without_tensorflow(server, tmp_path):
    server.model.export(tmp_path / "my model.onnx")
    without = "import runpy, sys; sys.modules['tensorflow'] = None; runpy.run_module('mvdgp_tf', run_name='__main__')"
    with running([sys.executable, "-c", without, "serve", "my model.onnx"], tmp_path) as port:
        light = Server(port, server.model)
        assert light.ask(MODEL)[1]["inputs"][:2] == server.ask(MODEL)[1]["inputs"][:2]
        expected = server.model.predict_proba({"scan": np.array(SCAN["data"])})
        np.testing.assert_allclose(light.infer(SCAN)["probabilities"], expected, atol=1e-8)
