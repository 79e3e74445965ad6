"""The command's arguments. Only the standard library is imported here, so that `--help` comes at once."""

from argparse import ArgumentParser, BooleanOptionalAction, RawDescriptionHelpFormatter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from mvdgp_tf import __version__
from mvdgp_tf.cli import latent_flags, values
from mvdgp_tf.cli.flags import add_data, add_output, add_settings
from mvdgp_tf.serving import MAX_REQUEST_BYTES, MAX_ROWS

_OVERVIEW = """\
from three files to a served model:
  mvdgp compare --view a=a.csv --view b=b.csv --target y.csv
  mvdgp fit --view a=a.csv --view b=b.csv --target y.csv --out model.keras
  mvdgp report model.keras --view a=a.csv --view b=b.csv --target y.csv --out report.html
  mvdgp serve model.keras

Each command has its own --help."""
_SHARE = values.number(float, 1e-9, 1 - 1e-9)


class _Parser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=RawDescriptionHelpFormatter, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"mvdgp: error: {message} (see {self.prog} --help)\n")


def build_parser() -> ArgumentParser:
    """Define the commands and their flags.

    :return: the parser.
    """
    parser = _Parser(prog="mvdgp", description="Multi-view deep Gaussian processes.", epilog=_OVERVIEW)
    parser.add_argument("--version", action="version", version=f"mvdgp {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND", title="commands")

    def command(name: str, summary: str, example: str, *, takes_model: bool = False) -> ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}."
        epilog = f"example:\n  mvdgp {name} {example}".rstrip()
        subparser = commands.add_parser(name, help=summary, description=description, epilog=epilog)
        if takes_model:
            onnx = ", or an .onnx file, which needs no TensorFlow" if name == "predict" else ""
            subparser.add_argument("model", type=Path, metavar="MODEL", help="a .keras file" + onnx)
        subparser.add_argument("--debug", action="store_true", help="show tracebacks and TensorFlow's own messages")
        return subparser

    views = "--view a=a.csv --view b=b.csv"
    command("demo", "cross-validate on a built-in data set, beside two baselines", "")

    fit = command("fit", "train a model on views and a target", f"{views} --target y.csv --id id --out model.keras")
    add_output(fit, "FILE", "the .keras file to write")
    add_data(fit, target_required=True)
    _add_task(fit)
    _add_training(fit)

    summary = "cross-validate beside chance, a tuned linear model, a forest and each view alone"
    compare = command("compare", summary, f"{views} --target y.csv --id id --out report.html")
    add_data(compare, target_required=True)
    _add_task(compare)
    _add_comparison(compare)
    _add_paper(compare, "a view that is known already: say what the others add to it")

    example = f"model.keras {views} --out predictions.csv"
    predict = command("predict", "write each row's prediction and its uncertainty", example, takes_model=True)
    add_output(predict, "FILE", "the .csv, .tsv, .xlsx or .parquet file to write")
    add_data(predict, target_required=None)
    _add_new_cohort(predict)

    example = f"model.keras {views} --target y.csv"
    evaluate = command("evaluate", "score a model on rows whose target is known", example, takes_model=True)
    evaluate.add_argument("--json", action="store_true", help="print the scores as JSON")
    add_data(evaluate, target_required=True)
    _add_scored_rows(evaluate)
    _add_new_cohort(evaluate)

    summary = "write an HTML page of scores, markers and conflicts"
    report = command("report", summary, f"{example} --out report.html", takes_model=True)
    add_output(report, "FILE", "the .html file to write")
    add_data(report, target_required=False)
    add = _add_scored_rows(report)
    add("--no-groups", action="store_true", help="take the rows as independent, though the fit had --groups")
    add("--show-rows", action="store_true", help="also list single rows, with their ids, outcomes and words")
    _add_new_cohort(report)
    _add_paper(report, "adjust the markers for this view, such as one of age, sex and batch")

    summary = "align a model to another cohort, and recalibrate it on any labelled rows"
    adapt = command("adapt", summary, f"model.keras {views} --id id --out local.keras", takes_model=True)
    add_output(adapt, "FILE", "the .keras file to write")
    add_data(adapt, target_required=False)
    _add_adaptation(adapt)

    latent_flags.add_commands(command, views)

    example = "model.keras --out saved_models/model/1"
    export = command(
        "export", "write a SavedModel, or an ONNX file that needs no TensorFlow", example, takes_model=True
    )
    add_output(export, "PATH", "an .onnx file, or a folder; TensorFlow Serving wants its name to be a version number")
    command("devices", "check this computer's GPUs against its CPU, and print the speed-up", "")

    _add_serving(command("serve", "answer HTTP requests in the Open Inference protocol", "model.keras --port 8080"))
    return parser


def _add_task(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the task").add_argument
    add("--task", choices=("classification", "regression", "counts", "grades"), help="default: told from the target")
    add("--ordered", type=values.names, metavar="A,B,C", help="the target holds these grades, from the lowest up")
    add("--censored", type=values.names, metavar="A,B", help="for survival: the values of --event that mean none")
    add("--horizons", type=values.times, metavar="T,U", help="for survival: the times by which to report a risk")
    add("--risk-groups", type=values.number(int, 2, 5), metavar="N", help="for survival: how many (default: 3)")
    add(
        "--text-column",
        type=values.pair,
        action="append",
        default=[],
        metavar="VIEW=COLUMN",
        help="a column that holds categories though it looks like numbers; may be repeated",
    )
    add(
        "--encode",
        type=values.pair,
        action="append",
        default=[],
        metavar="VIEW=KIND",
        help="a view of texts or of pictures' paths: text, image, text:MODEL or image:MODEL; may be repeated",
    )
    add("--groups", metavar="COLUMN", help="rows that share this column's value, such as a patient's, are never split")
    add("--paired", action="store_true", help="keep only the differences within each of the --groups")
    add(
        "--max-columns",
        type=values.named(values.number(int, 1)),
        action="append",
        default=[],
        metavar="[VIEW=]N",
        help="make a panel of at most N columns: in all, or of each view that is named, with the others kept whole",
    )
    add("--epochs", type=values.number(int, 1), metavar="N", help="of fine-tuning (default: by the size of the data)")
    add("--keep-rows", action="store_true", help="let the model hold training rows: more accurate, but unsafe to share")
    add_settings(add)


def _add_scored_rows(parser: ArgumentParser) -> Callable[..., Any]:
    """Add the flags that say which rows are scored, and which belong together.

    :param parser: a command's.
    :return: the function that adds another flag beside them.
    """
    add = parser.add_argument_group("the rows").add_argument
    add("--groups", metavar="COLUMN", help="the column that marks rows that belong together (default: as in the fit)")
    add(
        "--rows",
        choices=("held-out", "all"),
        help="the rows to score (default: the held-out rows of the fit's files, and all rows of other files)",
    )
    return add


def _add_comparison(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the comparison").add_argument
    add("--cv", type=values.number(int, 2), default=5, metavar="N", help="the number of folds (default: 5)")
    add("--repeats", type=values.number(int, 1), default=1, metavar="N", help="do it all N times, with other folds")
    add("--sites", metavar="COLUMN", help="leave out the rows of each of this column's values in turn, not --cv folds")
    add("--jobs", type=values.number(int, -1), metavar="N", help="run N fits at once; -1 uses every core (default: 1)")
    add("--views-alone", action=BooleanOptionalAction, default=True, help="whether to fit each view alone too")
    add("--json", action="store_true", help="print the findings and the scores as JSON")
    add("--out", type=Path, metavar="FILE", help="also write an .html report")
    add("--predictions", type=Path, metavar="FILE", help="also write each row's prediction out of fold to a table")


def _add_paper(parser: ArgumentParser, meaning_of_given: str) -> None:
    add = parser.add_argument_group("for a paper").add_argument
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add("--given", metavar="VIEW", help=f"{meaning_of_given}; may be repeated", **repeated)
    add("--subgroup", metavar="COLUMN", help="also report the scores by this column; may be repeated", **repeated)
    add("--threshold", type=_SHARE, metavar="RISK", help="call a row positive from here; may be repeated", **repeated)
    add("--positive", metavar="NAME", help="the class, label or cause that is looked for")
    add("--files", type=Path, metavar="FOLDER", help="also save the report's figures as SVG, and its tables as CSV")


def _add_new_cohort(parser: ArgumentParser) -> Callable[..., Any]:
    add = parser.add_argument_group("another cohort").add_argument
    add("--allow-missing-columns", action="store_true", help="count the model's columns that a file lacks as gaps")
    return add


def _add_adaptation(parser: ArgumentParser) -> None:
    add = _add_new_cohort(parser)
    add("--groups", metavar="COLUMN", help="the column that marks rows that belong together (default: as in the fit)")
    add(
        "--prevalence",
        type=values.named(_SHARE),
        action="append",
        default=[],
        metavar="[CLASS=]SHARE",
        help="the known share of a class or label, by default the second of two classes; may be repeated",
    )
    either = parser.add_mutually_exclusive_group().add_argument
    either("--align", action="append", metavar="VIEW", help="align only this view; may be repeated (default: all)")
    either("--no-align", action="store_true", help="leave the columns as they are, and only recalibrate")


def _add_training(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("training").add_argument
    add(
        "--holdout",
        type=values.number(float, 0.001, 0.9),
        metavar="SHARE",
        help="keep this share of the rows, such as 0.2, out of training; evaluate and report then use them",
    )
    add("--log-dir", metavar="FOLDER", help="write TensorBoard logs here")
    add("--checkpoint-dir", metavar="FOLDER", help="keep checkpoints here; the same command then resumes the fit")


def _add_serving(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="PATH", help="a .keras or .onnx file, an export, or a folder of numbered exports")
    add("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1, this computer only)")
    add("--port", type=values.number(int, 0, 65535), default=8080, help="0 takes a free one (default: 8080)")
    add("--name", type=values.route_name, help="the model's name in the routes (default: its file's or folder's)")
    add(
        "--max-request-bytes",
        type=values.size,
        default=MAX_REQUEST_BYTES,
        metavar="SIZE",
        help=f"refuse larger requests (default: {MAX_REQUEST_BYTES >> 20}M). None may have over {MAX_ROWS:,} rows",
    )
