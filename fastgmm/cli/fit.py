"""`fastgmm fit`."""

import argparse
import json
import sys
from typing import Any

import fastgmm
from fastgmm.cli.columns import Choice, choose_columns
from fastgmm.cli.features import Preparation, read_features
from fastgmm.cli.reading import blaming, open_input


def _describe_input(choice: Choice, preparation: Preparation) -> list[str]:
    lines = [f"Read {choice.rows:,} rows. Using: {', '.join(choice.names)}"]
    if choice.left_out:
        lines.append(
            "Left out: " + ", ".join(f"{name} ({reason})" for name, reason in choice.left_out.items())
        )
    if str(preparation):
        lines.append(f"Prepared by: {preparation}")
    return lines


def _as_json(posterior: fastgmm.Posterior, choice: Choice) -> dict[str, Any]:
    return {
        "rows": choice.rows,
        "columns": choice.names,
        "left_out": choice.left_out,
        "covariance": posterior.covariance,
        "weights": posterior.weights.mean().tolist(),
        "means": posterior.means.mean().tolist(),
        "covariances": posterior.covariances.mean().tolist(),
        "converged": posterior.converged,
    }


def run(options: argparse.Namespace) -> None:
    preparation = Preparation(options.transform, options.cofactor)
    with blaming(options.file):
        source = open_input(options)
        choice = choose_columns(source, options.columns, options.exclude, options.drop_rows is None)
        table = read_features(source, choice, preparation)
    about = _describe_input(choice, preparation)
    print(*about, sep="\n", file=sys.stderr if options.json else sys.stdout, flush=True)
    posterior = fastgmm.sample(
        table,
        options.k,
        covariance=options.covariance,
        method=options.method,
        draws=options.draws,
        chains=options.chains,
        rng=options.seed,
        threads=options.threads,
    )
    print(json.dumps(_as_json(posterior, choice)) if options.json else f"\n{posterior.summary()}")
