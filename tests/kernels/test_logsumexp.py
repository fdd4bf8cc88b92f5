import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose
from scipy import special

import fastgmm


def check(a, **options):
    with np.errstate(all="ignore"):
        expected = special.logsumexp(a, **options)
    found = fastgmm.logsumexp(a, **options)
    assert (np.shape(found), found.dtype) == (np.shape(expected), expected.dtype)
    tolerance = 10 * np.finfo(found.dtype).eps
    assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@given(st.data(), st.sampled_from([32, 64]), st.booleans())
def test_it_agrees_with_scipy(data, bits, keepdims):
    elements = st.floats(-200, 200, width=bits) | st.sampled_from([np.inf, -np.inf, np.nan, 2.0**100])
    a = data.draw(arrays.arrays(f"float{bits}", arrays.array_shapes(max_side=9), elements=elements))
    axis = data.draw(
        st.none() | st.integers(-a.ndim, a.ndim - 1) | arrays.valid_tuple_axes(a.ndim, min_size=1)
    )
    check(a, axis=axis, keepdims=keepdims)


@pytest.mark.parametrize("shape", [(300_001,), (70_000, 5), (5, 70_000), (3, 130, 67)])
def test_long_axes_in_any_order(shape, rng):
    a = 30 * rng.normal(size=shape)
    for axis in (None, *range(a.ndim)):
        check(a, axis=axis)
        check(np.asfortranarray(a).astype(np.float32), axis=axis)


@pytest.mark.parametrize(
    "a",
    [[-np.inf] * 3, [np.inf, -np.inf], [np.inf] * 2, [np.nan, np.inf], [-np.inf, np.nan], [1, 2], 3.0, []],
)
def test_edge_values(a):
    check(a)


def test_a_small_term_beside_the_top_keeps_its_digits():
    assert fastgmm.logsumexp([0, -40]) == pytest.approx(np.exp(-40), rel=1e-13, abs=0)
