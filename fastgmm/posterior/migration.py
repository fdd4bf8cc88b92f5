"""Brings what earlier format versions stored, in files and in pickles, to today's form."""

from typing import Any, NamedTuple

from fastgmm.core.arrays import Array
from fastgmm.posterior.draws import Draws
from fastgmm.posterior.run import Run


class Version1Draws(NamedTuple):
    weights: Array
    means: Array
    blocks: Array
    counts: Array
    log_likelihood: Array
    sizes: Array


def _run_of_version_1(old: dict[str, Any]) -> dict[str, Any]:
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


def _resume_of_version_1(old: dict[str, Any]) -> dict[str, Any]:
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


def _resume_of_version_2(old: dict[str, Any]) -> dict[str, Any]:
    """Its prior and its background spanned each column's whole range."""
    settings = dict(old["settings"])
    plain = {"ties": False, "outliers": False} if settings.pop("plain model", False) else {}
    return old | {"settings": settings | {"earlier model": plain | {"plain_ranges": True}}}


def upgraded(header: dict[str, Any]) -> dict[str, Any]:
    """A file's header, as today's version would have it."""
    run, resume = header["run"], header["resume"]
    if header["version"] < 2:
        run = _run_of_version_1(run)
        resume = resume and _resume_of_version_1(resume)
    if header["version"] < 3:
        resume = resume and _resume_of_version_2(resume)
    return header | {"run": run, "resume": resume}


def pickled_posterior(state: dict[str, Any]) -> tuple[Draws, Draws, str, Run]:
    """The aligned draws, all the draws, the covariance and the run, from a posterior's old attributes."""
    covariance = state["family"].name
    aligned = Draws.of_named(state["trace"]._asdict(), tied=covariance == "tied")
    whole = (
        aligned
        if state["whole"] is state["trace"]
        else Draws.of_named(state["whole"]._asdict(), tied=aligned.tied)
    )
    return aligned, whole, covariance, Run.of_fields(_run_of_version_1(vars(state["run"])))
