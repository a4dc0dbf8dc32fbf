"""The manual's CPU benchmarks, one after another.

    python -m benchmarks [counts] [times] [NAME ...] [--nist FOLDER]

The `times` need a quiet machine. The `counts` are of calls and successes, which other work does not
disturb. What each prints is kept in build/benchmarks/NAME.txt.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
TIMES = {
    "everyday": "everyday --seed 0 1 2",
    "time_to_solution": "time_to_solution",
    "libraries": "libraries",
    "quasi_newton": "quasi_newton",
    "first_order": "first_order",
    "conjugate_gradients": "conjugate_gradients",
    "second_order": "second_order",
    "no_derivatives": "no_derivatives",
    "constrained": "constrained",
    "cobyqa_overhead": "noisy --overhead",
    "cmaes_overhead": "global_search overhead",
    "corners": "corners",
    "least_squares": "least_squares {nist}",
    "batches": "batches",
    "autograd": "autograd",
    "training": "training --seeds 10 11 12",
    "forms": "forms",
    "ipopt": "large_constrained ipopt",
    "trust-constr": "large_constrained scipy --sizes 2000 --limit 6",
    "portfolio": "large_constrained portfolio --limit 70",
    "growth": "large_constrained growth",
}
COUNTS = {
    "verdicts": "verdicts",
    "kinks": "kinks",
    "profiles": "profiles",
    "cobyqa": "cutest cobyqa unconstrained bounded constrained --most-variables 20",
    "cobyqa_unseen": "cutest cobyqa unseen_unconstrained unseen_bounded unseen_constrained "
    "--most-variables 20",
    "cutest_constrained": "cutest_constrained constrained wider --seeds 0 1",
    "cutest_constrained_unseen": "cutest_constrained unseen --seeds 0 1",
    "noisy": "noisy",
    "noisy_500": "noisy --solvers cobyqa --calls 500 --seeds 104 105 106",
    "global_search": "global_search bbob rastrigin",
    "lasso": "lasso",
    "noisy_fits": "noisy_fits --seed 1 2 3 4 5",
    "error_bars": "error_bars --seed 1 2 3",
    "hess_inv": "hess_inv",
    "hess_inv_unseen": "hess_inv --methods lbfgsb --jac-only --seed 3 4 5 6 7 8 -v",
    "hess_inv_tuned": "hess_inv --methods lbfgsb --jac-only --seed 0 1 100 101 102 -v",
}
GROUPS = {"times": TIMES, "counts": COUNTS}


def run(name, nist):
    """Whether the benchmark ran to its end."""
    words = [word.format(nist=nist) for word in (TIMES | COUNTS)[name].split()]
    module, *arguments = filter(None, words)
    path = ROOT / "build" / "benchmarks" / f"{name}.txt"
    path.parent.mkdir(parents=True, exist_ok=True)
    began = time.perf_counter()
    with path.open("w") as output:
        done = subprocess.run(
            [sys.executable, "-u", "-m", f"benchmarks.{module}", *arguments],
            cwd=ROOT,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    print(f"{name}, {time.perf_counter() - began:.0f} s\n{path.read_text()}", flush=True)
    return done.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    known = [*GROUPS, *TIMES, *COUNTS]
    parser.add_argument("names", nargs="*", default=list(GROUPS), help=", ".join(known))
    parser.add_argument("--nist", type=os.path.abspath, help="where NIST's .dat files are")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"no benchmark is called {', '.join(sorted(unknown))}")
    names = [name for entry in options.names for name in GROUPS.get(entry, [entry])]
    if failed := [name for name in names if not run(name, options.nist or "")]:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
