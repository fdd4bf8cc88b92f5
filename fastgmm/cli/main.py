"""Parses the command line, and turns every failure into one line."""

import argparse
import importlib
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import fastgmm
from fastgmm.advice import Message
from fastgmm.cli.heartbeat import heartbeat
from fastgmm.cli.precompile import second_compiler
from fastgmm.cli.wording import SHELL_WORDS
from fastgmm.data.transform import FUNCTIONS
from fastgmm.errors import import_extra
from fastgmm.inference.moves import MOVES
from fastgmm.model.components import COMPONENT_TYPES

_FORMATS = "CSV or other text (also gzipped), Excel, Parquet, .npy, FCS or .h5ad; - for standard input"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fastgmm: error: {message} (see {self.prog} --help)\n")


def row_numbers(text: str) -> list[int]:
    return [int(row) for row in text.split(",")]


def character(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t"}.get(text, text)
    if len(text) != 1:
        raise ValueError(text)
    return text


def positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ValueError(text)
    return float(text)


def count(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def clusters(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def components(text: str) -> int | range | str:
    if text == "auto":
        return text
    low, dash, high = text.partition("-")
    if not 0 < int(low) <= int(high if dash else low):
        raise ValueError(text)
    return range(int(low), int(high) + 1) if dash else int(low)


def _add_file_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--by", metavar="COLUMN", help="the column that names each row's sample")
    parser.add_argument(
        "--batch", metavar="COLUMN", help="the column, of the sheet or of the rows, that names each batch"
    )
    parser.add_argument("--samples", type=Path, metavar="SHEET", help="a table with a row for each sample")
    parser.add_argument("--samples-encoding", metavar="NAME", help="of that table (default: utf-8)")
    parser.add_argument(
        "--errors",
        action="append",
        metavar="A,B",
        help="the columns of the features' standard errors, in their order",
    )
    add = parser.add_argument_group(
        "reading a text file (all but the encoding are worked out if left out)"
    ).add_argument
    add("--delimiter", type=character, help="what separates cells, such as ';' or tab")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--header", type=int, metavar="LINE", help="the line that names the columns, or 0 if none does")
    add("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--comments", action=argparse.BooleanOptionalAction, help="whether a line that begins with # is one")

    add = parser.add_argument_group("reading any file").add_argument
    add(
        "--drop-rows",
        type=row_numbers,
        action="extend",
        default=[],
        metavar="ROWS",
        help="rows to leave out: 1 is the first, -1 the last",
    )
    add("--keep-last-row", action="store_true", help="though it looks like totals")

    others = parser.add_argument_group("reading other formats")
    others.add_argument(
        "--sheet", metavar="NAME", help="of a workbook (default: the first that holds a number)"
    )
    others.add_argument("--layer", metavar="NAME", help="of an .h5ad file, in place of its X")
    others.add_argument("--obsm", metavar="KEY", help="the same, such as X_pca")
    others.add_argument("--data-set", type=int, metavar="N", help="of an FCS file that has several, from 1")
    either = others.add_mutually_exclusive_group().add_argument
    either(
        "--spillover",
        type=Path,
        nargs="?",
        const=True,
        metavar="FILE",
        help="compensate an FCS file by this CSV's matrix (default: by its own)",
    )
    either("--no-compensation", dest="spillover", action="store_false", default=None, help="or by none")


def _add_comparison(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("comparing two groups of samples").add_argument
    add("--group", metavar="COLUMN", help="the sheet's column of groups; an empty cell leaves a sample out")
    add(
        "--pair",
        metavar="COLUMN",
        help="its column of pairs, such as patients, with one sample of each group",
    )
    add(
        "--reference", metavar="GROUP", help="what the other is compared with (default: the first, as sorted)"
    )


def _add_common_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clusters", type=clusters, metavar="N", help="how many clusters to make")
    parser.add_argument("--overwrite", action="store_true", help="replace files that exist")
    parser.add_argument("--threads", type=int, help="default: all cores")


def _add_output_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--probabilities",
        action="store_true",
        help="add every cluster's probability and the log density to the rows",
    )
    parser.add_argument(
        "--merge",
        type=count,
        nargs="?",
        const=0,
        metavar="N",
        help="group the components of -k into clusters, N of them if given",
    )
    _add_common_options(parser)


def _add_report(report: argparse.ArgumentParser) -> None:
    add = report.add_argument
    add("posterior", type=Path, metavar="FIT", help="a saved fit, or the folder that fit wrote")
    add("files", type=Path, nargs="+", metavar="FILE", help="the rows to describe, as fit takes them")
    add(
        "--names",
        type=Path,
        metavar="TABLE",
        help="two columns: a cluster and its name; a repeated name joins",
    )
    add("--names-encoding", metavar="NAME", help="of that table, such as cp1252 (default: utf-8)")
    add("--save", type=Path, metavar="FILE", help="save the fit there, as it was cut and named")
    add("--out", type=Path, default=Path("report.html"), metavar="FILE", help="default: report.html")
    add("--show", action="append", metavar="A,B", help="the columns that the report draws the rows in")
    add("--counts", metavar="COLUMN", help="the column that counts the repeats of each row")
    add(
        "--columns", action="append", metavar="A,B", help="the features, if their names differ from the fit's"
    )
    _add_file_options(report)
    _add_comparison(report)
    _add_common_options(report)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="fastgmm", description="Bayesian Gaussian mixtures at large N.")
    parser.add_argument("--version", action="version", version=f"fastgmm {fastgmm.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    fit = commands.add_parser("fit", help="cluster the rows of a file, or of several")
    add = fit.add_argument
    add("files", type=Path, nargs="+", metavar="FILE", help=f"{_FORMATS}; several, or a folder, are a study")
    _add_file_options(fit)
    _add_comparison(fit)
    add(
        "-k",
        type=components,
        help="fit a plain mixture of so many components: 8, a range such as 2-20, or auto",
    )
    add("--columns", action="append", metavar="A,B", help="the features (default: every column of numbers)")
    add("--exclude", action="append", metavar="A,B", default=[], help="columns that are not features")
    add(
        "--transform",
        choices=[*FUNCTIONS, "none"],
        help="applied to every feature (default: none, but for FCS arcsinh of all but scatter)",
    )
    add(
        "--cofactor",
        type=positive,
        help="c in arcsinh(x / c) (default: 5; with no --transform, chosen for each channel of a flow file)",
    )
    add(
        "--linear",
        action="append",
        default=[],
        metavar="A,B",
        help="further features that the transform leaves alone",
    )
    add(
        "--missing",
        type=float,
        action="append",
        default=[],
        metavar="NUMBER",
        help="a number that stands for a missing cell; may be repeated",
    )
    add("--counts", metavar="COLUMN", help="the column that counts the repeats of each row")
    add("--labels", metavar="COLUMN", help="names the clusters: a column in which some rows have a name")
    off: dict[str, Any] = {"action": "store_false", "default": "auto"}
    add("--no-ties", dest="ties", help="fit repeated values as the exact numbers that they are", **off)
    either = fit.add_mutually_exclusive_group().add_argument
    either("--no-outliers", dest="outliers", help="give every row to a component, however far it lies", **off)
    either(
        "--outliers",
        action="store_true",
        default="auto",
        help="learn the weight of a uniform background, for many outliers",
    )
    add(
        "--tails",
        type=positive,
        metavar="DEGREES",
        help="fit Student-t components with these degrees of freedom",
    )
    add("--covariance", choices=list(COMPONENT_TYPES), help="default: chosen from the rows; with -k, full")
    add("--method", choices=["auto", *MOVES], default="auto")
    add("--draws", type=int, help="kept per chain (default: run until converged)")
    add("--timeout", type=positive, metavar="SECONDS", help="then stop sampling, and report the draws so far")
    add("--chains", type=int, default=4)
    add("--seed", type=int, help="makes the result repeatable")
    add("--json", action="store_true", help="print one JSON object instead of the summary")
    add("--checkpoint", type=Path, metavar="FILE", help="save as it goes; the same command resumes")
    add("--scheduler", metavar="ADDRESS", help="run on the Dask cluster whose scheduler is there")
    add("--out", type=Path, metavar="DIR", help="write the posterior, the labelled rows and a report there")
    add("--show", action="append", metavar="A,B", help="the columns that the report draws the rows in")
    add(
        "--format",
        choices=["csv", "parquet", "fcs", "h5ad"],
        help="of the rows (default: csv for a text file, else parquet); fcs and h5ad add to copies",
    )
    _add_output_options(fit)

    predict = commands.add_parser("predict", help="label the rows of a file with a saved posterior")
    add = predict.add_argument
    add("posterior", type=Path, metavar="POSTERIOR", help="a saved posterior, or the folder that fit wrote")
    add("file", type=Path, metavar="FILE", help=_FORMATS)
    _add_file_options(predict)
    add(
        "--columns", action="append", metavar="A,B", help="the features, if their names differ from the fit's"
    )
    add("--conditional", metavar="COLUMN", help="add this column's mean and 90%% interval, given the others")
    add("--out", type=Path, metavar="FILE", help="a .csv or .parquet file (default: print CSV)")
    _add_output_options(predict)

    _add_report(
        commands.add_parser("report", help="write the report for a saved fit, with names for its clusters")
    )

    demo = commands.add_parser("demo", help="run the tutorial, then cluster a million rows")
    demo.add_argument("--out", type=Path, metavar="DIR", help="for the plots (default: a new folder here)")
    demo.add_argument("--overwrite", action="store_true", help="replace plots that exist")
    return parser


def _say(kind: str, text: str) -> None:
    print(f"fastgmm: {kind}: {' '.join(text.split())}", file=sys.stderr)


def _show_warning(warning: Warning, *_: Any) -> None:
    _say("warning", Message.of(warning).worded(SHELL_WORDS))


def _describe(error: Exception) -> str:
    if not isinstance(error, ValueError | TypeError | OSError | MemoryError | ImportError):
        return f"{type(error).__name__}: {error}"
    return re.sub(r"^\[Errno \w+\] ", "", Message.of(error).worded(SHELL_WORDS))


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected output on Windows has an encoding that lacks most letters. Standard error does this too.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = _parser().parse_args(arguments)
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning  # type: ignore[assignment]
            import_extra("pyarrow", "cli")
            threads = options.threads if options.command == "fit" else 1
            with heartbeat() as progress, second_compiler(threads):
                importlib.import_module(f"fastgmm.cli.{options.command}").run(options, progress)
            sys.stdout.flush()
    except KeyboardInterrupt as stop:
        _say("error", "; ".join(["interrupted", *stop.args]))
        return 130
    except BrokenPipeError:
        # The reader has gone, as `head` does; keep Python from complaining again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        _say("error", _describe(error))
        return 1
    return 0
