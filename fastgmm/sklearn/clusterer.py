"""`fastgmm.cluster` as a scikit-learn clusterer."""

from typing import Any, Self

from sklearn.base import ClusterMixin

from fastgmm.api.cluster import cluster
from fastgmm.core.arrays import Array
from fastgmm.data.observations import check_row_counts
from fastgmm.data.table import ArrayTable
from fastgmm.model.prior import Prior
from fastgmm.sklearn.base import Estimator

_PASSED_ON = ("prior", "draws", "chains", "threads", "ties", "outliers", "tails", "timeout")


class MixtureClustering(ClusterMixin, Estimator):
    """Clusters that are groups of a mixture's components, as `fastgmm.cluster` finds them.

    Parameters
    ----------
    n_clusters : int, optional
        By default, as many as valleys in the density set apart.
    covariance_type : {"auto", "full", "diag", "spherical", "tied"}, default "auto"
    random_state : int, Generator, RandomState or None, default None
    verbose : int, default 0
        Any other value shows a progress bar.
    prior, draws, chains, threads, ties, outliers, tails, timeout
        As in `fastgmm.cluster`.

    Attributes
    ----------
    clustering_ : Clustering
    labels_ : ndarray of shape (n_rows,)
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
    weights_ : ndarray of shape (n_clusters,)
    n_clusters_ : int
    converged_ : bool

    Examples
    --------
    >>> import fastgmm
    >>> X, _ = fastgmm.datasets.toy(5000, rng=0)
    >>> model = fastgmm.sklearn.MixtureClustering(random_state=0).fit(X)
    >>> model.n_clusters_, model.labels_.shape
    (2, (5000,))
    """

    __module__ = "fastgmm.sklearn"  # Pickles name it by its public path, so that this file can move.

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        covariance_type: str = "auto",
        random_state: Any = None,
        verbose: int = 0,
        prior: Prior | None = None,
        draws: int | None = None,
        chains: int = 4,
        threads: int | None = None,
        ties: str | bool = "auto",
        outliers: str | bool = "auto",
        tails: float | None = None,
        timeout: float | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.covariance_type = covariance_type
        self.random_state = random_state
        self.verbose = verbose
        self.prior = prior
        self.draws = draws
        self.chains = chains
        self.threads = threads
        self.ties = ties
        self.outliers = outliers
        self.tails = tails
        self.timeout = timeout

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the clusters, and label the rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional
            How often each row occurs, as whole numbers.

        Returns
        -------
        self
        """
        X = self._rows(X, reset=True, least=2)
        self.clustering_ = cluster(
            ArrayTable(X, getattr(self, "feature_names_in_", None)),
            self.n_clusters,
            covariance=self.covariance_type,
            counts=check_row_counts(sample_weight, len(X), "sample_weight"),
            rng=self._seed(),
            progress=bool(self.verbose),
            **{name: getattr(self, name) for name in _PASSED_ON},
        )
        self.labels_ = self.clustering_.predict(X)
        self.cluster_centers_ = self.clustering_.means.mean()
        self.weights_ = self.clustering_.weights
        self.n_clusters_ = self.clustering_.n_clusters
        self.converged_ = self.clustering_.converged
        return self

    def predict(self, X: Any) -> Array:
        """Each row's most probable cluster.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        rows = self._rows(X)
        return self.clustering_.predict(rows)

    def predict_proba(self, X: Any) -> Array:
        """Each row's probability of belonging to each cluster.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows, n_clusters)
        """
        rows = self._rows(X)
        return self.clustering_.predict_proba(rows)
