import numba
import numpy as np
import pytest
from scipy import stats

from fastgmm.kernels import random

# The known-answer vectors that Random123 publishes for philox4x32-10: counter, key, output.
VECTORS = [
    ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]
LEAST_P = 1e-5


@numba.njit
def philox(key, index, sweep, purpose):
    return random.philox(key, index, sweep, purpose)


@numba.njit
def variates(shape, bound, out):
    stream = np.zeros(4, np.uint64)
    for i in range(out.shape[1]):
        out[0, i] = random.normal(stream)
        out[1, i] = random.log_gamma(stream, shape)
        out[2, i] = random.bounded_gamma(stream, shape, bound)
    return out


@pytest.mark.parametrize(("counter", "key", "expected"), VECTORS)
def test_philox_gives_its_published_vectors(counter, key, expected):
    words = np.array([key[0] | key[1] << 32, counter[0] | counter[1] << 32, *counter[2:]], np.uint64)
    assert list(philox(*words)) == expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_row_uniforms_are_uniform_independent_and_never_0(dtype):
    first, second = np.empty((2, 40_000, 256), dtype)
    random.fill_row_uniforms(np.uint64(7), 0, 0, first)
    random.fill_row_uniforms(np.uint64(7), 1, 0, second)
    assert 0 < min(first.min(), second.min()) < max(first.max(), second.max()) <= 1
    assert stats.kstest(first[:400].ravel(), "uniform").pvalue > LEAST_P
    assert stats.pearsonr(first[:400].ravel(), second[:400].ravel()).pvalue > LEAST_P


@pytest.mark.parametrize(
    ("shape", "bound"), [(0.05, 0.001), (0.7, 2), (3, 0.2), (3, 2.5), (400, 380), (400, 300)]
)
def test_variates_follow_their_distributions(shape, bound):
    normals, logs, bounded = variates(float(shape), float(bound), np.empty((3, 50_000)))
    gamma = stats.gamma(shape)
    assert stats.kstest(normals, "norm").pvalue > LEAST_P
    assert stats.kstest(logs, stats.loggamma(shape).cdf).pvalue > LEAST_P
    assert stats.kstest(bounded, lambda x: gamma.cdf(x) / gamma.cdf(bound)).pvalue > LEAST_P
