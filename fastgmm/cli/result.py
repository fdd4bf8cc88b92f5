"""What `fit` and `predict` make of a result: its merging, and its JSON."""

from typing import Any

import numpy as np

from fastgmm.api.posterior import Posterior, posterior_behind
from fastgmm.cli.findings import Findings
from fastgmm.clustering.clustering import Clustering, cluster_covariances
from fastgmm.core.arrays import diagonals
from fastgmm.io.columns import Choice
from fastgmm.posterior.notes import chains_crossed


def merged_as_asked(fit: Clustering | Posterior, merge: int | None) -> Clustering | Posterior:
    """`merge` is the option: None changes nothing, and 0 leaves the number of clusters open."""
    if merge is None:
        return fit
    n_clusters = min(merge, fit.hierarchy.n_pieces) or None
    return fit.cut(n_clusters) if isinstance(fit, Clustering) else fit.merge(n_clusters)


def _covariances(clustering: Clustering) -> Any:
    """The clusters', shaped as the components' are. Changed columns, divisions and tails give none."""
    posterior = clustering.posterior
    run = posterior.run
    if run.encoding.projection or run.chose_transform or clustering.grouping.divisions or run.tails:
        return None
    family = posterior.predictor.component_type.family
    blocks = cluster_covariances(clustering)
    if family.tied:
        blocks = np.average(blocks, axis=0, weights=clustering.weights)
    if family.one_variance:
        blocks = diagonals(blocks).mean(axis=1)
    return blocks.reshape(family.public_shape(clustering.n_clusters, posterior.n_features)).tolist()


def as_json(
    fit: Clustering | Posterior, merged: Clustering | Posterior, choice: Choice, findings: Findings | None
) -> dict[str, Any]:
    """`merged` is what labels the rows. The parameters are those of `fit`."""
    posterior = posterior_behind(fit)
    if isinstance(fit, Clustering):
        shares = {fit.n_clusters: 1.0}
        parameters = fit.weights.tolist(), fit.means.mean().tolist(), _covariances(fit)
    else:
        sizes, draws = np.unique(fit.n_clusters.draws, return_counts=True)
        shares = dict(zip(sizes.tolist(), (draws / draws.sum()).tolist(), strict=True))
        parameters = fit.weights.mean().tolist(), fit.means.mean().tolist(), fit.covariances.mean().tolist()
    extras: dict[str, Any] = (
        {"levels": fit.levels, "proportions": fit.proportions.mean().tolist()} if fit.levels else {}
    )
    if posterior.run.learns_background:
        extras["outlier_weight"] = float(posterior.outlier_weight.mean())
    elif posterior.run.start.n_outliers:
        extras["outliers"] = posterior.run.start.n_outliers
    if isinstance(fit, Clustering) and fit.grouping.names:
        extras["names"] = fit.names
    if isinstance(fit, Clustering):
        extras["stability"] = fit.stability.tolist()
    if posterior.run.correction is not None:
        extras["batches"] = posterior.run.correction.batches
    if findings is not None:
        extras["groups"] = findings.design.groups
        extras["differences"] = {name: column.tolist() for name, column in findings.proportions.items()}
    return {
        "rows": choice.rows,
        "columns": choice.names,
        "left_out": choice.left_out,
        "missing": None if posterior.run.encoding.projection else posterior.run.missing,
        "covariance": posterior.covariance,
        "n_clusters": shares,
        "n_clusters_are_probabilities": fit is posterior
        and not posterior.run.fixed_k
        and chains_crossed(posterior.whole),
        **dict(zip(("weights", "means", "covariances"), parameters, strict=True)),
        "merged": merged.groups if isinstance(merged, Clustering) else None,
        "converged": fit.converged,
        **extras,
    }
