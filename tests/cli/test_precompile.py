"""The process that compiles beside a first run."""

import subprocess

import numba
import pytest

from fastgmm.cli import precompile
from fastgmm.cli.precompile import second_compiler
from fastgmm.kernels.compiling import _listener


@pytest.fixture
def started(monkeypatch):
    processes = []
    popen = subprocess.Popen

    def record(*arguments, **options):
        processes.append(popen(*arguments, **options))
        return processes[-1]

    monkeypatch.setattr(subprocess, "Popen", record)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)
    monkeypatch.setattr("fastgmm.kernels.threads.cpu_quota", lambda: 2)
    return processes


def test_one_starts_when_a_kernel_compiles_and_does_not_outlive_the_command(started):
    with second_compiler(None):
        assert not started
        for is_compiling in (True, False, True):
            _listener._tell(is_compiling)
    (helper,) = started
    assert helper.returncode is not None


def test_none_starts_for_one_thread(started):
    with second_compiler(1):
        _listener._tell(True)
    assert not started


def test_it_runs_to_its_end_and_imports_nothing_from_the_working_folder(started, tmp_path, monkeypatch):
    (tmp_path / "numpy.py").write_text("raise SystemExit(3)")
    monkeypatch.chdir(tmp_path)
    with second_compiler(None):
        _listener._tell(True)
        assert started[0].wait() == 0
    assert started[0].args[-1] == precompile.__name__
