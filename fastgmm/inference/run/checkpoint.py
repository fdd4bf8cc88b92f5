"""Saves a run as it goes, so that the same call resumes it with the draws of an unbroken run."""

import dataclasses
import errno
import hashlib
import os
import time
import warnings
from typing import Any

import numpy as np

from fastgmm.core.parameters import Parameters
from fastgmm.inference.chains import Chains
from fastgmm.inference.moves import HELPERS, MOVES
from fastgmm.inference.moves.base import Schedule
from fastgmm.inference.problem import Problem
from fastgmm.inference.run.sampler import Sampler
from fastgmm.io.writing import PathLike, WriteError, check_writable, remove_partials, replacing
from fastgmm.likelihood.likelihood import Likelihood
from fastgmm.likelihood.pinned import Pinned
from fastgmm.model.prior import fields_given
from fastgmm.posterior import storage

LEAST_SECONDS = 1.0  # Between two writes.
_WORK_PER_WRITE = 50  # So writing takes at most a fiftieth of the time.
_SECONDS_IF_REFUSED = 30.0
# Settings that are kept as digests, which mean nothing to a reader.
_OPAQUE = ("rng", "init", "counts", "by", "batch", "errors", "data", "idle columns")


def fingerprint(*arrays: Any) -> str:
    return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest()


def _settings_of(problem: Problem) -> dict[str, Any]:
    """The keys are the words that a refusal uses."""
    table = problem.data.given.table
    row_counts = problem.likelihood.observations.row_counts
    idle = problem.data.idle
    return {
        "n_components": problem.k_prior.name,
        "covariance": problem.model.component_type.name,
        "tails": problem.model.component_type.tails,
        "errors": None if table.errors is None else fingerprint(table.errors),
        "prior": fields_given(problem.data.prior),
        "init": None if problem.init is None else fingerprint(*problem.init.arrays),
        "counts": None if row_counts is None else fingerprint(row_counts),
        "by": None if table.levels is None else fingerprint(repr(table.levels.values), table.levels.codes),
        "batch": table.batches and fingerprint(repr(table.batches.values), table.batches.codes),
        "the data's shape": [table.n_rows, table.n_features],
        "idle columns": None if idle is None else fingerprint(*idle.units, idle.slopes),
        "the data's columns": None if table.columns is None else list(table.columns),
    }


def saved_so_far(path: PathLike | None) -> storage.Stored | None:
    """What a checkpoint holds, if it has been written."""
    if path is not None and not isinstance(path, str | os.PathLike):
        raise TypeError(f"checkpoint must be a path, not {type(path).__name__}")
    stored = storage.read(path) if path is not None and os.path.isfile(path) else None
    if stored is not None and stored.resume is None:
        raise ValueError(f"{path} is a saved posterior, not a checkpoint; choose another path")
    return stored


class Saver:
    """What a run asks of a checkpoint. This base class saves nothing, and serves a run that has none."""

    def earlier_model(self) -> dict[str, Any]:
        """The keywords of `set_up` under which a run from an earlier release goes on with its own model."""
        return {}

    def resume(self, problem: Problem, settings: dict[str, Any]) -> Sampler | None:
        """The sampler as it was last saved, if it was. `settings` are the options that `problem` lacks."""
        return None

    def note(self, sampler: Sampler) -> None:
        """Remember a sampler that is between iterations, and save it if that is due."""

    def finish(self, complete: bool) -> None:
        """Save what was last noted."""


class Checkpoint(Saver):
    def __init__(self, path: PathLike, size: int) -> None:
        """`size` is the least number of bytes that the file will need."""
        self._stored = saved_so_far(path)
        check_writable(path, size)
        self._path = path
        self._settings: dict[str, Any] = {}
        self._digests: dict[str, str] = {}  # Of the rows, in each precision.
        self._latest: storage.Stored | None = None
        self._due = 0.0

    def earlier_model(self) -> dict[str, Any]:
        resume = None if self._stored is None else self._stored.resume
        return {} if resume is None else resume["settings"].get("earlier model", {})

    def resume(self, problem: Problem, settings: dict[str, Any]) -> Sampler | None:
        self._settings = settings | _settings_of(problem)
        if earlier := self.earlier_model():
            self._settings["earlier model"] = earlier
        stored = self._stored
        self._stored = None  # It can be large.
        if stored is None:
            remove_partials(self._path)
            return None
        assert stored.whole is not None
        assert stored.resume is not None
        saved = stored.resume
        likelihood = problem.likelihood

        self._refuse_if_different(saved["settings"], self._settings)
        self._refuse_if_different(
            {"transform": stored.run.encoding.transform}, {"transform": problem.data.transform}
        )
        if stored.run.precision == "float64":
            likelihood.use_float64()
        if pinned := Pinned.of_arrays(stored.state):
            likelihood.restore_pinned(pinned)
        self._refuse_if_different(saved, {"data": self._digest(likelihood)})
        remove_partials(self._path)

        likelihood.count(passes=stored.run.passes, reads=0)
        background = stored.run.encoding.background
        if background is None:
            likelihood.set_background(None)
        else:
            likelihood.weigh_background(background.log_weight)
        state = stored.state
        parameters = Parameters.of_named(state, "chains", problem.model.family.tied)
        problem = problem.in_full(parameters.n_components)
        model = problem.model
        chains = Chains(likelihood, model, parameters, state["keys"], problem.k_prior, saved["clock"])
        kinds = MOVES | HELPERS
        moves = (kinds[move["name"]].restored(model, move["settings"], state) for move in saved["moves"])
        n_chains, length, components = stored.whole.weights.shape
        trace = problem.new_trace(n_chains, components, 1)
        trace.refill(stored.whole, components, max(saved["cap"], length + 1))
        return Sampler(chains, Schedule(tuple(moves)), trace, saved["cap"], stored.run)

    def note(self, sampler: Sampler) -> None:
        chains = sampler.chains
        state = {"keys": chains.keys} | chains.parameters.copy().named("chains")
        for move in sampler.schedule.moves:
            state |= move.arrays()
        if chains.likelihood.pinned:
            state |= chains.likelihood.pinned.arrays()
        resume = {
            "settings": self._settings,
            "data": self._digest(chains.likelihood),
            "clock": chains.clock,
            "cap": sampler.cap,
            "moves": [{"name": move.name, "settings": move.settings()} for move in sampler.schedule.moves],
        }
        covariance = chains.model.component_type.name
        run = sampler.describe(complete=False)
        # One assignment, so that Ctrl-C cannot leave half of one iteration and half of another.
        self._latest = storage.Stored(covariance, run, None, sampler.trace.draws, resume, state)
        if time.monotonic() < self._due:
            return
        try:
            self._write(complete=False)
        except WriteError as error:
            # On Windows that lasts only as long as another process has the checkpoint open.
            if error.errno != errno.EACCES:
                raise
            self._due = time.monotonic() + _SECONDS_IF_REFUSED

    def finish(self, complete: bool) -> None:
        # The caller is about to get the draws, and a failure to write must not cost them.
        try:
            self._write(complete)
        except WriteError as error:
            warnings.warn(
                f"{error.strerror}; the checkpoint lacks the latest draws", RuntimeWarning, stacklevel=5
            )

    def _digest(self, likelihood: Likelihood) -> str:
        if likelihood.dtype not in self._digests:
            self._digests[likelihood.dtype] = likelihood.digest()
        return self._digests[likelihood.dtype]

    def _refuse_if_different(self, theirs: dict[str, Any], ours: dict[str, Any]) -> None:
        differences = [
            f"it differs in its {name}" if name in _OPAQUE else f"{name} was {theirs[name]!r}, not {value!r}"
            for name, value in ours.items()
            if theirs.get(name) != value
        ]
        if differences:
            raise ValueError(
                f"the checkpoint {self._path} is of another run: {'; '.join(differences)}. "
                "Make the same call, or choose another path"
            )

    def _write(self, complete: bool) -> None:
        if self._latest is None:
            return
        start = time.monotonic()
        run = dataclasses.replace(self._latest.run, complete=complete)
        with replacing(self._path) as file:
            storage.write(file, dataclasses.replace(self._latest, run=run))
        end = time.monotonic()
        self._due = end + max(LEAST_SECONDS, _WORK_PER_WRITE * (end - start))
