"""The moves, one to a file. Each leaves the posterior invariant."""

from fastgmm.inference.moves.base import Move
from fastgmm.inference.moves.collapsed import Collapsed
from fastgmm.inference.moves.gibbs import GibbsSweep
from fastgmm.inference.moves.independent import Independent
from fastgmm.inference.moves.jump import Jump
from fastgmm.inference.moves.thinned import ThinnedSweeps

# By the value of the `method` option. With "auto", each makes an offer in this order, and the cheapest wins.
# The sweep comes last, since the others' tuning sharpens the estimate of how fast it mixes.
MOVES: dict[str, type[Move]] = {
    "independent": Independent,
    "collapsed": Collapsed,
    "gibbs": GibbsSweep,
}
# Moves that only "auto" adds, where K is unknown. A checkpoint may name them.
HELPERS: dict[str, type[Move]] = {"thinned": ThinnedSweeps, "jump": Jump}
