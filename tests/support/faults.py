"""Interrupts a run, and compares what follows with an unbroken one."""

import signal

from numpy.testing import assert_array_equal

from fastgmm.inference.run.sampler import Sampler


def assert_same(first, second):
    for one, other in zip(
        first.aligned.arrays + first.whole.arrays, second.aligned.arrays + second.whole.arrays, strict=True
    ):
        assert_array_equal(one, other)


def interrupt_at(length, patch):
    """A real SIGINT, halfway through an iteration."""
    advance = Sampler.advance

    def interrupted(sampler):
        if sampler.trace.length == length:
            sampler.schedule.iterate(sampler.chains)
            signal.raise_signal(signal.SIGINT)
        advance(sampler)

    patch.setattr(Sampler, "advance", interrupted)
