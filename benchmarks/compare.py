"""fastgmm beside whichever peers are installed, with a plot: `python -m benchmarks.compare`"""

import argparse
import contextlib
from pathlib import Path

import fastgmm

from . import peers
from .whole_job import fit_both
from .workloads import SHAPES, blobs, fast_job, fit_data, least_ess, seconds, timed_fit


def per_pass(shape, rows):
    workload = blobs(shape, rows)
    times = {"fastgmm": seconds(fast_job("sweep", *workload), 1)}
    for name, measure in peers.PASSES.items():
        with contextlib.suppress(ModuleNotFoundError):
            times[name] = measure(*workload)
    return times


def per_effective_draw(name, rows, budget):
    """The tutorial's model. fastgmm pays for its search and warm-up; the peers start at its answer."""
    elapsed, posterior = timed_fit(
        *(data := fit_data(name, rows)), covariance="diag", prior=fastgmm.Prior.standard()
    )
    times = {"fastgmm": elapsed / least_ess(posterior)}
    for peer, measure in peers.SAMPLERS.items():
        with contextlib.suppress(ModuleNotFoundError):
            times[peer], ess = measure(data[0], posterior.mean(), budget)
            if ess < 20:
                print(f"  {peer} reached an ESS of {ess:.0f} on {name}, so its figure is a lower bound")
    return times


def per_fit(name, rows):
    """Default settings on both sides: a converged posterior, and a point estimate."""
    ours, theirs, *_ = fit_both(*fit_data(name, rows))
    return {"fastgmm": ours, "scikit-learn": theirs}


def show(title, measure, workloads, ax):
    print(f"\n{title}", flush=True)
    names = ["fastgmm", *dict.fromkeys([*peers.PASSES, *peers.SAMPLERS])]
    for place, workload in enumerate(workloads):
        times = measure(workload)
        cells = [f"{name} {time:.3g} s ({time / times['fastgmm']:.3g}x)" for name, time in times.items()]
        print(f"{workload:11}", "; ".join(cells), flush=True)
        for name, time in times.items():
            style = {"color": f"C{names.index(name)}", "marker": "osD^vP"[names.index(name)]}
            ax.plot(time, place, linestyle="", label=None if place else name, **style)
    ax.set(title=title, xscale="log", xlabel="seconds", ylim=(len(workloads) - 0.5, -0.5))
    ax.set_yticks(range(len(workloads)), workloads)
    ax.grid(alpha=0.3)
    ax.tick_params(which="minor", labelbottom=False)
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2, frameon=False, fontsize=9)


def main():
    # asv imports this file where neither Matplotlib nor scikit-learn is installed.
    from matplotlib.figure import Figure

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--budget", type=float, default=8, help="seconds of draws for each peer sampler")
    parser.add_argument("--plot", type=Path, default=Path("comparison.png"))
    options = parser.parse_args()
    rows, fewer = options.rows, options.rows // 50
    figure = Figure((13, 3.8), layout="constrained")
    axes = figure.subplots(1, 3)
    show(f"One pass, {rows:,} rows", lambda shape: per_pass(shape, rows), SHAPES, axes[0])
    show(
        f"One effective draw, {fewer:,} rows",
        lambda name: per_effective_draw(name, fewer, options.budget),
        ["apart", "close"],
        axes[1],
    )
    show(
        f"The whole job, {rows:,} rows",
        lambda name: per_fit(name, rows),
        ["apart", "touching", "pair"],
        axes[2],
    )
    figure.savefig(options.plot, dpi=100)


if __name__ == "__main__":
    main()
