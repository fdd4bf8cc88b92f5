"""Posterior predictive checks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm.data.inputs import as_table
from fastgmm.data.observations import Observations, check_counts
from fastgmm.data.scratch import spool
from fastgmm.data.table import ArrayTable
from fastgmm.data.transform import Transform, transformed
from fastgmm.errors import check_count
from fastgmm.kernels.layout import Array
from fastgmm.model.mixture import as_generator, draw_rows
from fastgmm.posterior.posterior import Posterior, check_posterior

_COUNTED_ROWS = 1_000_000
_CHUNK_CELLS = 1 << 19


@dataclass(frozen=True)
class Check:
    replicated: Array  # The statistic of each replicate.
    observed: Any

    @property
    def p_value(self) -> Any:
        """The share of replicates at or above the observed value."""
        return (self.replicated >= self.observed).mean(axis=0)

    def __repr__(self) -> str:
        return (
            f"<Check of {len(self.replicated)} replicates: observed {self.observed}, p_value {self.p_value}>"
        )


def ppc(
    posterior: Posterior,
    X: Any,
    statistic: Callable[[Array], Any],
    n_samples: int = 100,
    rng: Any = None,
    *,
    counts: Any = None,
    max_rows: int | None = None,
) -> Check:
    """Compare a statistic of X with that of data sets simulated from posterior draws.

    The statistic gets an array shaped like X, with NaN in the same cells. One data set exists at a
    time, in a scratch file if it is large.
    """
    if not callable(statistic):
        raise TypeError(f"statistic must be a function of an array, not {type(statistic).__name__}")
    encoding = check_posterior(posterior).run.encoding
    rng = as_generator(rng)
    n_samples = check_count("n_samples", n_samples)
    # The statistic sees the user's own units, with NaN for a number that stands for a missing cell.
    table = transformed(
        as_table(X, posterior.columns, posterior.n_features), Transform(missing=encoding.transform.missing)
    )
    if counts is not None or max_rows is not None:
        size = _COUNTED_ROWS if max_rows is None else check_count("max_rows", max_rows)
        table = ArrayTable(Observations(table, check_counts(counts, table.n_rows)).sample(size, rng).T)
    rows = spool((table.n_rows, table.n_features), np.float64)
    gaps = []
    for place, values in table.chunks():
        rows[place] = values.T
        if (missing := np.isnan(values.T)).any():
            gaps.append((place, np.packbits(missing)))
    flat = table.n_features == 1 and not hasattr(X, "columns") and np.ndim(X) == 1

    def measure() -> Array:
        value = np.array(statistic(rows[:, 0] if flat else rows), np.float64)
        if np.isnan(value).any():
            raise ValueError(
                "statistic returned NaN" + ("; X has missing cells, which it must skip" if gaps else "")
            )
        return value

    observed = measure()[()]
    replicated = []
    typical = posterior.mean()
    chains, length = posterior.whole.sizes.shape
    for pick in np.resize(rng.permutation(chains * length), n_samples):
        draw = posterior.whole.at(*divmod(pick, length))
        for part in np.array_split(rows, -(-rows.size // _CHUNK_CELLS)):
            labels = rng.choice(len(draw.weights), len(part), p=draw.weights)
            part[:] = typical.as_recorded(draw_rows(draw.means, draw.blocks, labels, rng, encoding), rng)
        for place, packed in gaps:
            rows[place][
                np.unpackbits(packed, count=rows[place].size).view(bool).reshape(-1, table.n_features)
            ] = np.nan
        replicated.append(measure())
    return Check(np.array(replicated), observed)
