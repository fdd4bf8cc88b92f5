"""Names and joins clusters as a two-column table says."""

from pathlib import Path

from fastgmm.advice import listed
from fastgmm.cli.small_tables import read_rows
from fastgmm.clustering.clustering import Clustering
from fastgmm.errors import blaming

_HEADERS = ("cluster", "clusters", "number", "id", "old", "old name", "from")


def read_names(path: Path, known: list[str], encoding: str | None) -> dict[str, str]:
    """The new name of each of the `known` clusters that has one. A header is optional."""
    rows = read_rows(path, encoding, "--names", with_header=False)
    if rows and rows[0][0] not in known and rows[0][0].lower() in _HEADERS:
        del rows[0]
    names: dict[str, str] = {}
    with blaming(path):
        if not rows or len(rows[0]) != 2:
            found = f"{len(rows[0])} columns" if rows else "no rows"
            raise ValueError(f"it needs two columns, a cluster and its name, but has {found}")
        for cluster, name in rows:
            if cluster not in known:
                hint = "; a header must begin with 'cluster'" if cluster == rows[0][0] else ""
                raise ValueError(
                    f"there is no cluster {cluster!r}; the clusters are {listed(known, 30)}{hint}"
                )
            if name and names.setdefault(cluster, name) != name:
                raise ValueError(f"cluster {cluster!r} is named both {names[cluster]!r} and {name!r}")
    return names


def with_names(clustering: Clustering, new_names: dict[str, str]) -> Clustering:
    """Clusters that would have the same name are joined."""
    wanted = [new_names.get(name, name) for name in clustering.names]
    for name in dict.fromkeys(wanted):
        places = [place for place, own in enumerate(wanted) if own == name]
        if len(places) > 1:
            clustering = clustering.join(places)
            wanted = [own for place, own in enumerate(wanted) if place not in places[1:]]
    return clustering.rename(dict(enumerate(wanted)))
