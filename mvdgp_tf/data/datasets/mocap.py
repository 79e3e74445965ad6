"""Motion capture: the AMC format, and a selection of clips from the CMU database."""

import gzip
import os
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from mvdgp_tf.data.datasets.sources import DAMAGE_ERRORS, check_choice, read_source

# Trials by subject. Four test clips are of training subjects; the other six are of new ones.
_TRIALS = {
    "train": {
        2: (1, 2, 3, 4, 5, 6),
        5: (1, 2, 3, 6, 7),
        9: tuple(range(1, 13)),
        16: (*range(1, 12), 13, 15, 16, 17, 19, 21, 22, 31, 33, *range(35, 47), 55, 56),
        49: (1, 2, 4, 5, 6),
    },
    "test": {2: (9,), 3: (1,), 14: (7, 37), 16: (48, 58), 17: (10,), 35: (1,), 49: (20,), 127: (6,)},
}
# The root is the body's place in the room, not its pose, and the clavicles never move.
_DROPPED_BONES = ("root_", "rclavicle_", "lclavicle_")


def read_amc(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Read a motion capture clip, with its values unchanged.

    :param path: an AMC file, plain or `.gz`.
    :return: a row per frame, and columns such as "rfemur_0".
    """
    opener = gzip.open if Path(path).suffix == ".gz" else open
    try:
        with opener(path, "rb") as stream:
            return _parse_amc(stream)
    except DAMAGE_ERRORS as error:
        raise ValueError(f"{path} is not a valid AMC file: {error}.") from error


def load_mocap(split: str = "train") -> dict[str, pd.DataFrame]:
    """Load clips of the CMU database.

    :param split: "train" or "test".
    :return: the clips by name, such as "35_01": 52 joint angles per frame, in degrees in [-180, 180).
    """
    check_choice("split", split, _TRIALS)
    clips = {}
    for subject, trials in _TRIALS[split].items():
        for trial in trials:
            name = f"{subject:02d}_{trial:02d}"
            frames = read_source("cmu_mocap", f"{subject:02d}/{name}.amc", _parse_amc)
            angles = frames.loc[:, ~frames.columns.str.startswith(_DROPPED_BONES)]
            clips[name] = (angles + 180) % 360 - 180
    return clips


def _parse_amc(stream: IO[bytes] | gzip.GzipFile) -> pd.DataFrame:
    frames: dict[int, dict[str, list[float]]] = {}
    bones: dict[str, list[float]] | None = None
    # The comments hold Windows paths in unknown encodings, so the lines stay bytes.
    for line_number, line in enumerate(stream.read().removeprefix(b"\xef\xbb\xbf").splitlines(), start=1):
        fields = line.split()
        if not fields or fields[0].startswith((b"#", b":")):
            continue
        if len(fields) == 1 and fields[0].isdigit():
            if int(fields[0]) in frames:
                raise ValueError(f"line {line_number} repeats frame {int(fields[0])}")
            bones = {}
            frames[int(fields[0])] = bones
        elif bones is None:
            raise ValueError(f"line {line_number} comes before any frame number")
        else:
            try:
                bones[fields[0].decode()] = [float(field) for field in fields[1:]]
            except ValueError:
                raise ValueError(f"line {line_number} is not a bone's name followed by numbers") from None

    widths = {bone: len(values) for bone, values in next(iter(frames.values()), {}).items()}
    if not widths:
        raise ValueError("it has no frames")
    for number, frame in frames.items():
        if {bone: len(values) for bone, values in frame.items()} != widths:
            raise ValueError(f"frame {number} has other channels than the first frame")
    return pd.DataFrame(
        np.array([[value for bone in widths for value in frame[bone]] for frame in frames.values()]),
        index=pd.Index(list(frames), name="frame"),
        columns=[f"{bone}_{axis}" for bone, width in widths.items() for axis in range(width)],
    )
