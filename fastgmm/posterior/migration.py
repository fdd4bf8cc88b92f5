"""Brings what format version 1 stored, in files and in pickles, to today's form."""

from typing import Any, NamedTuple

from fastgmm.kernels.layout import Array
from fastgmm.posterior.draws import Draws
from fastgmm.posterior.run import Run


class Version1Draws(NamedTuple):
    weights: Array
    means: Array
    blocks: Array
    counts: Array
    log_likelihood: Array
    sizes: Array


def run_fields(old: dict[str, Any]) -> dict[str, Any]:
    fields = dict(old)
    # Only the command line had transforms, and it kept them among its own notes.
    preparation = dict(fields["preparation"])
    preparation.pop("description", None)
    steps = dict(preparation.pop("steps", {}))
    transform = {"function": steps.pop("transform", None), **steps}
    fields["preparation"] = preparation
    fields["encoding"] = {"columns": fields.pop("columns"), "transform": transform}
    fields["start"] = {"rival_gaps": fields.pop("rival_gaps")}
    fields["merges_by_overlap"] = True
    return fields


def resume_fields(old: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's. Its run goes on under its own model, which had no ties and no background."""
    settings = old["settings"] | {"plain model": True, "ties": False, "outliers": False}
    moves: list[dict[str, Any]] = []
    if old["trajectory"] is not None:
        steps, angle = old["trajectory"]
        moves.append({"name": "collapsed", "settings": {"steps": steps, "angle": angle}})
    if old["gibbs"]:
        moves.append({"name": "gibbs", "settings": {}})
    return {
        "settings": settings,
        "data": old["data"],
        "clock": old["clock"],
        "cap": old["cap"],
        "moves": moves,
    }


def pickled_posterior(state: dict[str, Any]) -> tuple[Draws, Draws, str, Run]:
    """The aligned draws, all the draws, the covariance and the run, from a posterior's old attributes."""
    covariance = state["family"].name
    aligned = Draws.of_named(state["trace"]._asdict(), tied=covariance == "tied")
    whole = (
        aligned
        if state["whole"] is state["trace"]
        else Draws.of_named(state["whole"]._asdict(), tied=aligned.tied)
    )
    return aligned, whole, covariance, Run.of_fields(run_fields(vars(state["run"])))
