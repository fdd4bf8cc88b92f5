import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.path import Path

import fastgmm
from fastgmm import plots
from tests.support import Z_LIMIT, blobs, random_mixture, short_run

plt.switch_backend("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_an_ellipse_holds_95_percent_of_its_component(covariance, rng):
    X, _ = random_mixture(rng, 1, 3, covariance).sample(8000, rng)
    ax = plt.subplots()[1]
    assert plots.clusters(short_run(X, 1, covariance=covariance), X, [2, 0], ax=ax) is ax
    inside = Path(ax.lines[0].get_xydata()).contains_points(X[:, [2, 0]]).mean()
    assert abs(inside - 0.95) < Z_LIMIT * np.sqrt(0.95 * 0.05 / 8000)
    assert len(ax.collections[0].get_offsets()) == 8000


def test_many_rows_make_an_image_and_many_features_make_pairs(rng):
    frame = pd.DataFrame(np.c_[blobs(30_000)[0], rng.normal(size=30_000)], columns=["a", "$b_$", "c"])
    frame.iloc[::7, 1] = np.nan
    axes = plots.clusters(short_run(frame, "auto"), frame)
    assert [[len(ax.images) for ax in row] for row in axes] == [[1, 0], [1, 1]]
    assert (axes[1, 0].get_xlabel(), axes[1, 0].get_ylabel()) == ("a", "c")
    axes[0, 0].figure.canvas.draw()


def test_a_marginal_is_a_density_over_a_histogram_of_the_counts():
    levels, counts = np.unique(np.rint(3 * blobs(50_000)[0][:, 0]), return_counts=True)
    ax = plots.marginals(short_run(levels, 3, counts=counts), levels, counts=counts)
    places, density = ax.lines[-1].get_data()
    assert np.trapezoid(density, places) == pytest.approx(1, abs=0.01)
    heights, edges, _ = ax.patches[0].get_data()
    assert (
        np.abs(np.interp((edges[1:] + edges[:-1]) / 2, places, density) - heights).max() < 0.1 * density.max()
    )


def test_traces_running_means_and_checks(toy, toy_posterior):
    draws = toy_posterior.means.draws[..., 1]
    assert (plots.traces(toy_posterior, "means", 1).lines[-1].get_ydata() == draws[-1, :, -1]).all()
    assert plots.running_means(toy_posterior, "means", 1).lines[0].get_ydata()[-1] == pytest.approx(
        draws[0, :, 0].mean()
    )
    check = fastgmm.ppc(toy_posterior, toy, np.max, rng=0)
    assert plots.ppc(check).lines[0].get_xdata()[0] == toy.max()
    with pytest.raises(ValueError, match="features must be among"):
        plots.marginals(toy_posterior, features=["nope"])


def test_cells_on_a_limit_are_drawn_beyond_it(rng):
    X = np.maximum(rng.normal(size=20_000), 0)
    ax = plots.marginals(short_run(X, 1), X)
    heights, edges, _ = ax.patches[0].get_data()
    assert heights.max() < 0.6
    assert (heights * np.diff(edges))[edges[1:] < 0].sum() == pytest.approx(0.5, abs=0.05)
    assert list(ax.lines[-1].get_xdata()) == [0, 0]
