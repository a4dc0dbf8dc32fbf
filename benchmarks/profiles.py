"""Every method beside its namesake on the CUTEst tuning set, and their performance profiles.

The first line for each is from the standard starts, which were tuned on; the second, and the
picture, are from random starts near those, which were not.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import minimize_ext

from .cutest import HERE, SETS, compare

SEED = 7
CASES = [
    ("bfgs", "unconstrained"),
    ("lbfgsb", "unconstrained"),
    ("lbfgsb", "bounded"),
    ("cg", "unconstrained"),
    ("newton_cg", "unconstrained"),
    ("trust_exact", "unconstrained"),
    ("nelder_mead", "unconstrained"),
    ("powell", "unconstrained"),
    ("slsqp", "constrained"),
    ("cobyla", "constrained"),
]


def draw(ax, rows):
    """The share of problems solved within each multiple of the fewest calls
    (Dolan and Moré 2002).
    """
    calls = np.array([[count or np.inf for count in row] for row in rows], dtype=float)
    fewest = calls.min(axis=1, keepdims=True)
    ratios = calls / np.where(np.isfinite(fewest), fewest, 1)
    multiples = np.geomspace(1, 16, 200)
    for column, label in zip(ratios.T, ("minimize_ext", "SciPy"), strict=True):
        ax.plot(multiples, (column[:, None] <= multiples).mean(axis=0), label=label)
    ax.set_xscale("log", base=2)
    ax.set(xlim=(1, 16), ylim=(0, 1.02))
    ax.set_xticks([1, 2, 4, 8, 16], labels=["1", "2", "4", "8", "16"])


def plot():
    figure, axes = plt.subplots(
        2, 5, figsize=(12, 5), sharex=True, sharey=True, layout="constrained"
    )
    for ax, (name, problems) in zip(axes.flat, CASES, strict=True):
        print(f"{problems}:")
        compare(getattr(minimize_ext, name), SETS[problems])
        draw(ax, compare(getattr(minimize_ext, name), SETS[problems], SEED))
        ax.set_title(f"{name}, {problems}", fontsize=10)
    axes.flat[0].legend(loc="lower right")
    figure.supxlabel("Calls, as a multiple of the fewer of the two")
    figure.supylabel("Share of problems solved")
    figure.savefig(HERE.parent / "docs" / "profiles.png", dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--summary",
        type=int,
        nargs="?",
        const=0,
        metavar="SEED",
        help="only print a line for each, from this seed's starts (by default the standard ones)",
    )
    seed = parser.parse_args().summary
    if seed is None:
        plot()
        return
    for name, problems in CASES:
        print(f"{problems}:", end=" ")
        compare(getattr(minimize_ext, name), SETS[problems], seed)


if __name__ == "__main__":
    main()
