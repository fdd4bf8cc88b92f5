"""Aligns and judges draws, without changing them, so that a run can go on afterwards."""

import functools

from fastgmm.posterior.convergence import Verdict, judge
from fastgmm.posterior.draws import Draws
from fastgmm.posterior.modal import modal_draws
from fastgmm.posterior.relabel import alignment


class Assessment:
    def __init__(self, whole: Draws, fixed_k: bool) -> None:
        self.whole = whole
        # Components can be matched only between draws that have as many.
        self.comparable = whole if fixed_k else modal_draws(whole)
        self.order = alignment(self.comparable)

    @functools.cached_property
    def verdict(self) -> Verdict:
        return judge(self.comparable, self.whole, self.order)
