"""`load`: from a saved file to a posterior or a clustering."""

import os

from fastgmm.api.posterior import Posterior, posterior_of_stored
from fastgmm.clustering.clustering import Clustering, clustering_of_fields
from fastgmm.io.writing import PathLike
from fastgmm.passes.devices import backend_named
from fastgmm.posterior import storage


def load(path: PathLike, *, threads: int | None = None, device: str = "cpu") -> Posterior | Clustering:
    """Read a saved posterior or clustering.

    Parameters
    ----------
    path : path
        A file that `save` wrote, a folder that ``fastgmm fit`` wrote, or a checkpoint. A checkpoint gives
        the posterior of the draws so far.
    threads : int, optional
        For predictions. By default Numba's setting, which is all cores.
    device : {"cpu"}, default "cpu"
        Where predictions run.

    Returns
    -------
    Posterior or Clustering
        Whichever was saved.

    Examples
    --------
    >>> import pathlib, tempfile, fastgmm
    >>> X, _ = fastgmm.datasets.toy(500, rng=0)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fastgmm.sample(X, 2, rng=0).save(pathlib.Path(folder, "fit.npz"))
    ...     fastgmm.load(pathlib.Path(folder, "fit.npz")).n_features
    2
    """
    backend = backend_named(device, threads)
    path = os.path.join(path, "posterior.npz") if os.path.isdir(path) else path
    stored = storage.read(path)
    if stored.aligned is None and (stored.whole is None or not stored.whole.sizes.size):
        raise ValueError(f"{path} holds no draws yet; resume the run that made it")
    posterior = posterior_of_stored(stored, backend)
    return posterior if stored.clustering is None else clustering_of_fields(posterior, stored.clustering)
