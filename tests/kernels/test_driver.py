"""The `prange` loop that calls kernels by address."""

import functools
import os
import subprocess
import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastgmm.kernels import driver
from fastgmm.kernels.driver import share_out
from tests.support import blobs, short_run


class Line(NamedTuple):
    values: np.ndarray
    rising: bool


@numba.njit(nogil=True)
def add_line(line, offset, out, start, stop):
    for task in range(start, stop):
        out[task] += line.values[task] if line.rising else -line.values[task]
        if offset is not None:
            out[task] += offset


@given(st.integers(0, 40), st.integers(1, 3), st.booleans(), st.sampled_from([("f4", None), ("f8", 0.5)]))
def test_each_task_runs_once_in_the_code_for_its_own_types(tasks, threads, rising, kinds):
    dtype, offset = kinds
    values = np.arange(tasks, dtype=dtype)
    out = np.zeros(tasks)
    share_out(add_line, (Line(values, rising), offset, out), tasks, threads)
    assert_array_equal(out, (values if rising else -values) + (offset or 0))


@pytest.mark.parametrize("failing", [0, 1])
def test_an_allocation_that_fails_in_any_thread_is_raised(failing):
    out = np.zeros(2)
    sizes = np.where(np.arange(2) == failing, 2**59, 1)
    with pytest.raises(MemoryError):
        share_out(allocate, (sizes, out), 2, 2)


@numba.njit(nogil=True)
def allocate(sizes, out, start, stop):
    for task in range(start, stop):
        out[task] = np.empty(sizes[task]).size


def test_a_class_that_a_script_defines_works_again_from_the_cache(tmp_path):
    """Numba stores such a class by value, so a later process loads a copy of it."""
    (tmp_path / "script.py").write_text(
        """
from typing import NamedTuple
import numpy as np
from fastgmm.kernels.driver import share_out
from fastgmm.kernels.jit import kernel

class Level(NamedTuple):
    value: float

@kernel
def fill(level, out, start, stop):
    for task in range(start, stop):
        out[task] = level.value

out = np.zeros(2)
share_out(fill, (Level(3.0), out), 2, 2)
print(out)
"""
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_NUM_THREADS": "2"}
    for _ in range(2):
        printed = subprocess.check_output(
            [sys.executable, tmp_path / "script.py"], env=environment, text=True
        )
        assert printed == "[3. 3.]\n"


@numba.njit(nogil=True)
def refuse(bad, start, stop):
    if start <= bad < stop:
        raise ValueError("a task of its own")


@pytest.fixture
def changed_convention(monkeypatch):
    def moved(*_):
        raise AttributeError("fndesc")

    monkeypatch.setattr(driver, "_address_of", moved)
    monkeypatch.setattr(driver, "_runner", functools.cache(driver._runner.__wrapped__))


def test_this_numba_takes_calls_by_address():
    assert driver._runner() is driver._run_in_prange


@pytest.mark.parametrize("bad", [0, 1])
@pytest.mark.parametrize("is_changed", [False, True])
def test_an_error_in_any_thread_is_raised_as_itself(bad, is_changed, request):
    if is_changed:
        request.getfixturevalue("changed_convention")
    with pytest.raises(ValueError, match="a task of its own"):
        share_out(refuse, (bad,), 2, 2)


def test_python_threads_give_the_same_draws_if_a_call_by_address_fails(request):
    X = blobs(100_000)[0]
    expected = short_run(X, 3, threads=2).means.draws
    request.getfixturevalue("changed_convention")
    assert_array_equal(short_run(X, 3, threads=2).means.draws, expected)
    assert driver._runner() is driver._run_on_python_threads


def test_a_call_by_address_that_gives_wrong_results_is_not_trusted(monkeypatch):
    monkeypatch.setattr(driver, "_run_by_address", lambda *_: None)
    assert driver._runner.__wrapped__() is driver._run_on_python_threads
