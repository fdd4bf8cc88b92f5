"""Saves a run as it goes, so that the same call resumes it with the draws of an unbroken run."""

import dataclasses
import hashlib
import os
import time
import warnings
from typing import Any

import numpy as np

from fastgmm.engines.engine import Engine
from fastgmm.files import PathLike, WriteError, check_writable, remove_partials, replacing
from fastgmm.inference.collapsed import Collapsed
from fastgmm.inference.coordinates import Coordinates
from fastgmm.inference.curvature import Laplace
from fastgmm.inference.problem import Problem
from fastgmm.inference.ridge import Ridge
from fastgmm.inference.sampler import Sampler
from fastgmm.inference.schedule import Schedule
from fastgmm.inference.telescope import chains_for
from fastgmm.kernels.layout import Array, Parameters
from fastgmm.posterior import storage

_STORED_NAMES = ("log_weights", "means", "roots")
LEAST_SECONDS = 1.0
_WORK_PER_WRITE = 50  # So writing takes at most a fiftieth of the time.
# Settings that are kept as digests, which mean nothing to a reader.
_OPAQUE = ("rng", "init", "counts", "data", "idle columns")


def fingerprint(*arrays: Array | None) -> str | None:
    if arrays[0] is None:
        return None
    return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest()


def _named(prefix: str, parameters: Parameters) -> dict[str, Array]:
    return {f"{prefix}_{name}": part for name, part in zip(_STORED_NAMES, parameters, strict=True)}


def _parameters(prefix: str, state: dict[str, Array]) -> Parameters:
    return Parameters(*(state[f"{prefix}_{name}"] for name in _STORED_NAMES))


class Checkpoint:
    def __init__(self, path: PathLike, size: int) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"checkpoint must be a path, not {type(path).__name__}")
        check_writable(path, size)
        self._path = path
        self._due = 0.0
        self._stored = storage.read(path) if os.path.exists(path) else None
        if self._stored is not None and self._stored.resume is None:
            raise ValueError(f"{path} is a saved posterior, not a checkpoint; choose another path")
        self._settings: dict[str, Any] = {}
        self._digests: dict[str, str] = {}
        self._latest: storage.Stored | None = None
        # A run that began in format version 1 had neither piles nor a background, and goes on without them.
        saved = self._stored and self._stored.resume
        self.is_of_plain_model = saved is not None and "ties" not in saved["settings"]

    def _data(self, engine: Engine) -> str:
        if engine.dtype not in self._digests:
            self._digests[engine.dtype] = engine.digest()
        return self._digests[engine.dtype]

    def _check(self, theirs: dict[str, Any], ours: dict[str, Any]) -> None:
        differences = [
            f"it differs in its {name}" if name in _OPAQUE else f"{name} was {theirs[name]!r}, not {value!r}"
            for name, value in ours.items()
            if theirs[name] != value
        ]
        if differences:
            raise ValueError(
                f"the checkpoint {self._path} is of another run: {'; '.join(differences)}. "
                "Make the same call, or choose another path"
            )

    def resume(self, problem: Problem, settings: dict[str, Any]) -> Sampler | None:
        """The sampler as it was last saved, if it was."""
        engine = problem.engine
        model = problem.model
        table = problem.statement.given.table
        self._settings = settings | {
            "n_components": problem.sizes.name,
            "covariance": model.family.name,
            "prior": problem.statement.prior.given(),
            "init": fingerprint(*problem.init or [None]),
            "counts": fingerprint(engine.observations.counts),
            "the data's shape": [table.n_rows, table.n_features],
            "idle columns": problem.statement.idle
            and fingerprint(*problem.statement.idle.units, problem.statement.idle.slopes),
            "the data's columns": table.columns and list(table.columns),
        }
        stored = self._stored
        self._stored = None
        if stored is None:
            remove_partials(self._path)
            return None
        _, run, _, whole, saved, state, _ = stored
        assert whole is not None
        assert saved is not None
        assert state is not None
        self._check(saved["settings"], self._settings)
        self._check({"transform": run.transform}, {"transform": problem.statement.transform})
        if run.precision == "float64":
            engine.widen()
        if run.background is None:
            engine.drop_background()
        self._check(saved, {"data": self._data(engine)})
        remove_partials(self._path)

        engine.passes = run.passes
        move = None
        if saved["trajectory"] is not None:
            coordinates = Coordinates(model, _parameters("mode", state), state["mode_counts"])
            laplace = Laplace(state["directions"], state["curvatures"])
            ridge = Ridge(state["slow"], state["bends"])
            move = Collapsed(coordinates, laplace, ridge, *saved["trajectory"])
        chains = chains_for(
            engine, model, _parameters("chains", state), state["keys"], problem.sizes, saved["clock"]
        )
        n_chains, length, components = whole.weights.shape
        trace = problem.new_trace(n_chains, components, 1)
        trace.refill(whole, components, max(saved["cap"], length + 1))
        return Sampler(chains, Schedule(saved["gibbs"], move), trace, saved["cap"], run)

    def note(self, sampler: Sampler) -> None:
        """Remember a sampler that is between iterations, and save it if that is due."""
        chains = sampler.chains
        move = sampler.schedule.collapsed
        state = {"keys": chains.keys, **_named("chains", chains.parameters.copy())}
        if move is not None:
            state |= _named("mode", move.coordinates.mode) | {"mode_counts": move.coordinates.counts}
            state |= move.laplace._asdict() | move.ridge._asdict()
        saved = {
            "settings": self._settings,
            "data": self._data(chains.engine),
            "clock": chains.clock,
            "cap": sampler.cap,
            "gibbs": sampler.schedule.gibbs,
            "trajectory": move and [move.steps, move.angle],
        }
        # One assignment, so that Ctrl-C cannot leave half of one iteration and half of another.
        self._latest = storage.Stored(
            chains.model.family, sampler.describe(False), None, sampler.trace.draws, saved, state
        )
        if time.monotonic() >= self._due:
            self._write(complete=False)

    def finish(self, complete: bool) -> None:
        """The caller is about to get the draws, and a failure to write must not cost them."""
        try:
            self._write(complete)
        except WriteError as error:
            warnings.warn(
                f"{error.strerror}; the checkpoint lacks the latest draws", RuntimeWarning, stacklevel=4
            )

    def _write(self, complete: bool) -> None:
        if self._latest is not None:
            start = time.monotonic()
            run = dataclasses.replace(self._latest.run, complete=complete)
            with replacing(self._path) as file:
                storage.write(file, self._latest._replace(run=run))
            end = time.monotonic()
            self._due = end + max(LEAST_SECONDS, _WORK_PER_WRITE * (end - start))
