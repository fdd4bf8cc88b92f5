"""The kernels under pytest-benchmark, for a quick local loop: `make bench`."""

from .workloads import JOBS, SHAPES, blobs, fast_job


def pytest_generate_tests(metafunc):
    # Not a decorator, because asv imports this file where pytest is not installed.
    metafunc.parametrize("job", JOBS)
    metafunc.parametrize("shape", SHAPES)


def test_kernel(benchmark, job, shape):
    run = fast_job(job, *blobs(shape, 250_000))
    benchmark.group = job
    benchmark.pedantic(run, rounds=15, warmup_rounds=2)
