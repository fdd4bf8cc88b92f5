"""Clusters that are each a group of a posterior's components."""

import dataclasses
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO

import numpy as np

from fastgmm.clustering import editing
from fastgmm.clustering import tables as cluster_tables
from fastgmm.clustering.annotation import annotated
from fastgmm.clustering.clusters import Clusters
from fastgmm.clustering.differences import Design, compare_columns, compare_proportions
from fastgmm.clustering.doubt import Doubt
from fastgmm.clustering.few_labels import doubt_of_names
from fastgmm.clustering.grouping import Grouping
from fastgmm.clustering.hierarchy import Hierarchy
from fastgmm.clustering.pieces import Pieces
from fastgmm.clustering.profiles import Profiles
from fastgmm.clustering.replicate_trees import ReplicateTrees
from fastgmm.core.arrays import Array
from fastgmm.errors import DataWarning, check_count, import_extra
from fastgmm.io.input import Input, error_names
from fastgmm.io.parts import open_part
from fastgmm.io.words import MISSING_WORDS
from fastgmm.io.writing import PathLike
from fastgmm.posterior import storage
from fastgmm.posterior.export import clusters_tree
from fastgmm.posterior.fit import Fit
from fastgmm.posterior.summary import Summary


class Clustering(Clusters):
    """Clusters, each a group of a posterior's components. `cluster` and `Posterior.merge` return one.

    Until it is edited, the heaviest cluster comes first. The intervals of `proportions` and `means` allow for
    the borders that other rows or another seed would draw. Those of `posterior` hold the borders fixed.

    Attributes
    ----------
    posterior : Posterior
        Of the components.
    groups : list of list of int
        The components of each cluster. After `annotate` or a finer `cut`, several may share one.

    Examples
    --------
    >>> import fastgmm
    >>> X, _ = fastgmm.datasets.toy(5000, rng=0)
    >>> clusters = fastgmm.cluster(X, rng=0)
    >>> clusters.proportions.mean().round(1).tolist()
    [0.6, 0.4]
    >>> clusters.cut(1).predict(X[:3]).tolist()
    [0, 0, 0]
    """

    __module__ = "fastgmm"  # Pickles name it by its public path, so that this file can move.
    posterior: Any  # A `Posterior`, which is defined above this layer.

    def cut(self, n_clusters: int | None = None) -> "Clustering":
        """Cut the same hierarchy at another place. Nothing is fitted again.

        A cluster that stays whole keeps its name, and the parts of one get that name and a letter.

        Parameters
        ----------
        n_clusters : int, optional
            At most `hierarchy.n_pieces`, which after `cluster` is some way above the number of clusters. By
            default, as many as stand apart.

        Returns
        -------
        Clustering
        """
        cut = cut_hierarchy(self.posterior, self.hierarchy, n_clusters, self._trees)
        names = editing.names_kept(self, cut.pieces.clusters)
        return self._regrouped(dataclasses.replace(cut.grouping, names=names), None)

    def _regrouped(self, grouping: Grouping, doubt: Doubt | None) -> "Clustering":
        return Clustering(self.posterior, self.hierarchy, grouping, self._trees, doubt)

    def alternatives(self) -> Any:
        """A table of how well each number of clusters is supported. This needs pandas.

        Returns
        -------
        pandas.DataFrame
            A row for each `n_clusters` that `cut` can give. It has those clusters' mean `stability`, that of
            the `weakest`, and how many are `solid`.
        """
        return cluster_tables.alternatives_frame(self)

    def rename(self, names: Mapping[Any, str]) -> "Clustering":
        """Give some clusters names.

        Parameters
        ----------
        names : mapping
            From a cluster's number or name to its new name, as in ``{0: "B cells"}``. A number is a place in
            `names`, as `predict` gives it.

        Returns
        -------
        Clustering
        """
        return self._regrouped(
            dataclasses.replace(self.grouping, names=editing.renamed(self, names)), self._doubt
        )

    def join(self, clusters: Iterable[Any]) -> "Clustering":
        """Make one cluster of several. The others keep their rows and their names.

        Parameters
        ----------
        clusters : sequence of int or str
            Their numbers or names. A number is a place in `names`, as `predict` gives it.

        Returns
        -------
        Clustering
            The new cluster has a name such as "1+2", and the first of their places. Later clusters move up.
        """
        return self._regrouped(*editing.joined(self, clusters))

    def split(self, cluster: int | str, n: int = 2) -> "Clustering":
        """Divide one cluster as the hierarchy does. The others keep their rows, names and places.

        Parameters
        ----------
        cluster : int or str
            Its number or name. A number is a place in `names`, as `predict` gives it.
        n : int, default 2
            How many parts to make.

        Returns
        -------
        Clustering
            The parts have names such as "3a" and "3b". The heaviest takes its place, and the others go last.
        """
        return self._regrouped(*editing.split(self, cluster, check_count("n", n, 2)))

    def annotate(
        self, X: Any, labels: Any, *, by: Any = None, batch: Any = None, errors: Any = None
    ) -> "Clustering":
        """Regroup the components under the names that a few labelled rows give. Nothing is fitted again.

        Each component takes the name that most of its rows would have. One that plainly holds several names
        is divided among them. Those that no label reaches stay in their groups, as "unnamed 1" and so on.
        Intervals and `stability` allow for the borders that other labelled rows would give.

        Parameters
        ----------
        X : array-like, table or path, shape (n_rows, n_features)
            Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by
            name.
        labels : array-like of shape (n_rows,) or str
            Each row's name, in the order of the rows, or the column that holds it; None, NaN or "" if it has
            none. Names need not come in their true proportions.
        by : array-like of shape (n_rows,) or str, optional
            Each row's sample, or its column. Rows then get their sample's weights, as fitted or, for a new
            sample, as its rows here show. By default it is the fit's column, if X has it. If not, or with
            False, they get the weights of all samples together.
        batch : array-like of shape (n_rows,), str, mapping or bool, optional
            After a fit with batches: each row's, as in `fastgmm.sample`. By default it is the fit's column,
            or that of the row's sample. A new one is matched by its rows here. With False, rows are left as
            they are.
        errors : array-like or list of str, optional
            The rows' measurement errors, as in `fastgmm.sample`. By default they are the fit's columns, if X
            has them. If not, or with False, the rows are taken as exact.

        Returns
        -------
        Clustering
            Its `predict` gives places in its `names`.

        Warns
        -----
        DataWarning
            If some name has too few rows to get a cluster, or if the names have little to do with the rows.
        """
        if isinstance(labels, str):
            labels = open_part(X, self.predictor.encoding.extraction).labels(labels, "labels", MISSING_WORDS)
        grouping, others = annotated(
            self.predictor, self.grouping, self.predictor.table(X, by, errors, batch), labels
        )
        assert grouping.names is not None
        pieces = Pieces.of(self.hierarchy, grouping)
        return self._regrouped(grouping, doubt_of_names(self.predictor, pieces, grouping.names, others))

    def predict_proba(self, X: Any, *, by: Any = None, batch: Any = None, errors: Any = None) -> Array:
        """Each row's probability of belonging to each cluster.

        Parameters
        ----------
        X : array-like, table or path, shape (n_rows, n_features)
            Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by
            name.
        by : array-like of shape (n_rows,) or str, optional
            Each row's sample, or its column. Rows then get their sample's weights, as fitted or, for a new
            sample, as its rows here show. By default it is the fit's column, if X has it. If not, or with
            False, they get the weights of all samples together.
        batch : array-like of shape (n_rows,), str, mapping or bool, optional
            After a fit with batches: each row's, as in `fastgmm.sample`. By default it is the fit's column,
            or that of the row's sample. A new one is matched by its rows here. With False, rows are left as
            they are.
        errors : array-like or list of str, optional
            The rows' measurement errors, as in `fastgmm.sample`. By default they are the fit's columns, if X
            has them. If not, or with False, the rows are taken as exact.

        Returns
        -------
        ndarray of shape (n_rows, n_clusters)
        """
        return self.predictor.per_row(X, by, errors, batch, self.grouping.probabilities)

    def predict(self, X: Any, *, by: Any = None, batch: Any = None, errors: Any = None) -> Array:
        """Each row's most probable cluster. After `join` or `split`, only the edited clusters' rows move.

        Parameters
        ----------
        X : array-like, table or path, shape (n_rows, n_features)
            Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by
            name.
        by : array-like of shape (n_rows,) or str, optional
            Each row's sample, or its column. Rows then get their sample's weights, as fitted or, for a new
            sample, as its rows here show. By default it is the fit's column, if X has it. If not, or with
            False, they get the weights of all samples together.
        batch : array-like of shape (n_rows,), str, mapping or bool, optional
            After a fit with batches: each row's, as in `fastgmm.sample`. By default it is the fit's column,
            or that of the row's sample. A new one is matched by its rows here. With False, rows are left as
            they are.
        errors : array-like or list of str, optional
            The rows' measurement errors, as in `fastgmm.sample`. By default they are the fit's columns, if X
            has them. If not, or with False, the rows are taken as exact.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self.predictor.per_row(X, by, errors, batch, self.grouping.labels)

    def summary(self) -> Summary:
        """Say which clusters are solid, how large each is, and how they were found.

        Returns
        -------
        str
            It shows as plain text at a prompt and in a notebook.
        """
        return cluster_tables.summarise(self)

    def proportions_frame(self, prob: float = 0.9) -> Any:
        """A table of the proportions, with intervals. This needs pandas.

        Parameters
        ----------
        prob : float, default 0.9
            The share of the draws that each interval holds.

        Returns
        -------
        pandas.DataFrame
            A row for each cluster, with `proportion`, `low`, `high`, `rows`, `stability`, `components`, `ess`
            and `r_hat`. In a study, a row for each sample and cluster, with the first four.
        """
        return cluster_tables.proportions_frame(self, prob)

    def means_frame(self, prob: float = 0.9) -> Any:
        """A table of the clusters' means. This needs pandas.

        Parameters
        ----------
        prob : float, default 0.9
            The share of the draws that each interval holds.

        Returns
        -------
        pandas.DataFrame
            A row for each cluster and column, with `mean`, `low` and `high`.
        """
        return cluster_tables.means_frame(self, prob)

    def profiles(
        self, X: Any, *, by: Any = None, batch: Any = None, errors: Any = None, prob: float = 0.9
    ) -> Any:
        """Describe each cluster in your own units, in every column, fitted or not. This needs pandas.

        Parameters
        ----------
        X : array-like, table or path, shape (n_rows, n_features)
            Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by
            name, and any others are described too, but for identifiers.
        by : array-like of shape (n_rows,) or str, optional
            Each row's sample, or its column. Each sample is then described by itself, as are several tables
            or files. With False they are described together.
        batch : array-like of shape (n_rows,), str, mapping or bool, optional
            After a fit with batches: each row's, as in `fastgmm.sample`. By default it is the fit's column,
            or that of the row's sample. A new one is matched by its rows here. With False, rows are left as
            they are.
        errors : array-like or list of str, optional
            The rows' measurement errors, as in `fastgmm.sample`. By default they are the fit's columns, if X
            has them. If not, or with False, the rows are taken as exact.
        prob : float, default 0.9
            The share of a cluster's rows that lies from `low` to `high`.

        Returns
        -------
        pandas.DataFrame
            With the columns `cluster`, `column`, `median`, `low`, `high` and `kind`, after any `sample`. The
            `kind` is "number"; "date", in days since 1970; or "share", for a category such as "plan=trial".
            The `median` is then the share of the rows that have it, between the ends of its interval.
            By sample there is `error` too: the median's standard error, which `compare_groups` needs.
        """
        given = Input(X, self.predictor.encoding.extraction)
        cells = self.predictor.cells(given, by, errors, batch)
        labels = np.asarray(self.predict(cells))
        roles = [
            *error_names(by if isinstance(by, str) else None),
            *error_names(errors),
            *self.predictor.error_columns,
        ]
        profiles = Profiles.of(self, cells, labels, given.named_parts, roles)
        is_by_level = cells.levels is not None and (given.has_levels if by is None else by is not False)
        levels = cells.levels.values if cells.levels and is_by_level else None
        return import_extra("pandas", "pandas").DataFrame(
            profiles.as_columns(self.grouping.keys, levels, prob)
        )

    def compare_groups(
        self,
        groups: Any,
        pairs: Any = None,
        *,
        profiles: Any = None,
        reference: Any = None,
        prob: float = 0.95,
    ) -> Any:
        """Test each cluster's proportion between two groups of a study's samples. This needs pandas.

        The sample is the unit, so the test allows for how samples vary, and for each one's own uncertainty.

        Parameters
        ----------
        groups : mapping or pandas.Series
            From each of `levels` to its group, or to None to leave it out. There must be two groups, each of
            two samples or more.
        pairs : mapping or pandas.Series, optional
            From each sample to its pair, such as its patient. A pair has one sample of each group.
        profiles : pandas.DataFrame, optional
            As `profiles` gives it for each sample. The test is then of each column's median in each cluster.
        reference : optional
            The group that the other is compared with. By default it is the first, when they are sorted.
        prob : float, default 0.95
            The confidence of each interval. At 0.95, one leaves out 0 just when `p` is under 0.05.

        Returns
        -------
        pandas.DataFrame
            With the columns `cluster`, `effect`, `low`, `high`, `p` and `q`, the false discovery rate. The
            effect is the other group's proportion over the reference's, as a log to base 2: 1 is twice as
            much. With `profiles` there is `column` too, and the effect is a difference, in its units.
            `attrs["groups"]` has the reference, and then the other group.

        Warns
        -----
        DataWarning
            If no batch holds samples of both groups.
        """
        pandas = import_extra("pandas", "pandas")
        design = Design.of(self.levels, groups, pairs, reference)
        if caution := design.confounding(self.posterior.run.correction):
            warnings.warn(caution, DataWarning, stacklevel=2)
        found = (
            compare_proportions(self, design, prob)
            if profiles is None
            else compare_columns(self, profiles, design, prob)
        )
        frame = pandas.DataFrame(found).infer_objects()
        frame.attrs["groups"] = design.groups
        return frame

    def rows_frame(self, X: Any, *, by: Any = None, batch: Any = None, errors: Any = None) -> Any:
        """A table of what is known of each row, in memory. This needs pandas.

        Parameters
        ----------
        X : array-like, table or path, shape (n_rows, n_features)
            Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by
            name.
        by : array-like of shape (n_rows,) or str, optional
            Each row's sample, or its column. Rows then get their sample's weights, as fitted or, for a new
            sample, as its rows here show. By default it is the fit's column, if X has it. If not, or with
            False, they get the weights of all samples together.
        batch : array-like of shape (n_rows,), str, mapping or bool, optional
            After a fit with batches: each row's, as in `fastgmm.sample`. By default it is the fit's column,
            or that of the row's sample. A new one is matched by its rows here. With False, rows are left as
            they are.
        errors : array-like or list of str, optional
            The rows' measurement errors, as in `fastgmm.sample`. By default they are the fit's columns, if X
            has them. If not, or with False, the rows are taken as exact.

        Returns
        -------
        pandas.DataFrame
            It has the index of X, if that is a pandas frame. Its columns are `cluster`, its `probability`,
            `probability_0` and so on for every cluster, `log_density` and `nothing_observed`. If some row
            is an outlier there is `outlier_probability` too, and that row's other probabilities leave it out.
        """
        return cluster_tables.rows_frame(self, X, by, errors, batch)

    def to_arviz(self) -> Any:
        """The clusters' `proportions` and `means` in the format of ArviZ. This needs the "arviz" extra.

        Returns
        -------
        xarray.DataTree
            With the dimensions chain, draw, cluster and feature, and a study's level.
        """
        return clusters_tree(
            self.proportions.draws, self.means.draws, self.grouping.names, self.columns, self.levels
        )

    def _fields(self) -> dict[str, Any]:
        judged = {
            "trees": self._trees and self._trees.to_fields(),
            "doubt": self._doubt and self._doubt.to_fields(),
        }
        return dataclasses.asdict(self.hierarchy) | self.grouping.to_fields() | judged

    def save(self, path: PathLike | BinaryIO) -> None:
        """Write one file that `fastgmm.load` reads.

        Parameters
        ----------
        path : path or binary file
            A failure leaves any earlier file at the path whole.
        """
        storage.save(path, dataclasses.replace(self.posterior.stored(), clustering=self._fields()))

    def __getstate__(self) -> dict[str, Any]:
        return {"posterior": self.posterior} | self._fields()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(clustering_of_fields(state["posterior"], state)))

    def __repr__(self) -> str:
        return (
            f"<Clustering of {self.hierarchy.n_components} components into {self.n_clusters}: {self.groups}>"
        )


def cut_hierarchy(
    posterior: Fit, hierarchy: Hierarchy, n_clusters: int | None, trees: ReplicateTrees | None = None
) -> Clustering:
    n_clusters = hierarchy.n_apart if n_clusters is None else check_count("n_clusters", n_clusters)
    if n_clusters > hierarchy.n_pieces:
        pieces = "parts of components" if hierarchy.partings else "components"
        raise ValueError(f"n_clusters is {n_clusters}, but there are only {hierarchy.n_pieces} {pieces}")
    return Clustering(
        posterior, hierarchy, hierarchy.grouping(n_clusters, posterior.predictor.typical.weights), trees
    )


def clustering_of_fields(posterior: Fit, fields: dict[str, Any]) -> Clustering:
    trees = ReplicateTrees.of_fields(fields["trees"]) if fields.get("trees") else None
    doubt = Doubt.of_fields(fields["doubt"]) if fields.get("doubt") else None
    return Clustering(posterior, Hierarchy.of_fields(fields), Grouping.of_fields(fields), trees, doubt)


def cluster_covariances(clustering: Clustering) -> Array:
    """Each cluster's blocks of covariance at the posterior mean, the spread of its components included.

    No component may be divided.
    """
    weights, means, blocks = clustering.posterior.predictor.typical
    width = blocks.shape[-1]
    blocks = np.broadcast_to(blocks, (len(weights), means.shape[1] // width, width, width))
    # An empty component's draws are wild, and describe no row.
    weights = weights * (clustering.posterior.aligned.occupied.mean(axis=(0, 1)) > 0.5) + 1e-300
    covariances = []
    for group in clustering.groups:
        shares = weights[group] / weights[group].sum()
        gaps = (means[group] - shares @ means[group]).reshape(len(group), -1, width)
        covariances.append(
            np.einsum("k,kcij->cij", shares, blocks[group] + gaps[..., None] * gaps[..., None, :])
        )
    return np.array(covariances)
