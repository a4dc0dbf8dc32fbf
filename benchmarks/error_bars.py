"""Standard errors and profile intervals, beside iminuit's HESSE and MINOS.

    python -m benchmarks.error_bars [--seed 1 2] [-v]

Both libraries get values only. HESSE and MINOS run after MIGRAD, and so start from what it has
learnt; `uncertainty` gets the point where MIGRAD ended, and nothing else. Exact standard errors
come from JAX's Hessian there. Intervals are those of one standard error and of 95%, for up to
three variables of each model. Pairs of figures are ours and iminuit's. The code was tuned on the
data of seeds 0 and 100 to 102.
"""

import argparse
from functools import partial

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special
import statsmodels.api as sm
from iminuit import Minuit

from minimize_ext import minimize, newton, uncertainty

from .harness import Meter, geometric_mean
from .likelihoods import models

LEVELS = 0.6827, 0.95
_ERRORS = "{:32} n = {:<3} valid {:d}  errors off by {:7.1e} {:7.1e}  calls {:4} {:4}"
_INTERVALS = "  intervals differ by {:7.1e}  calls {:6.0f} {:6.0f}"


def exact_errors(hessian):
    units = np.diag(hessian) ** -0.5
    return units * np.diag(np.linalg.inv(hessian * units * units[:, None])) ** 0.5


def counted(meter, action):
    before = meter.calls
    return action(), meter.calls - before


def migrad(fun, x, errors, bounds):
    """A fit from close by, with first steps of the right size."""
    fit = Minuit(fun, x + errors / 10)
    fit.errordef, fit.errors, fit.tol = Minuit.LIKELIHOOD, errors, 1e-3
    fit.limits = bounds or [(None, None)] * len(x)
    return fit.migrad()


def compare(model):
    """Errors and calls for the standard errors, ours and HESSE's; then the same for intervals."""
    meter = Meter()
    fun = meter(lambda p: model.fun(p, np, scipy.special))
    traced = jax.jit(lambda p: model.fun(p, jnp, jax.scipy.special))
    jac, hess = jax.jit(jax.grad(traced)), jax.jit(jax.hessian(traced))
    x = minimize(fun, model.start, jac=jac, hess=hess, bounds=model.bounds, method=newton).x
    fit = migrad(fun, x, exact_errors(np.array(hess(x))), model.bounds)
    x = np.array(fit.values)
    exact = exact_errors(np.array(hess(x)))
    ours, our_calls = counted(meter, lambda: uncertainty(fun, x, bounds=model.bounds))
    _, their_calls = counted(meter, fit.hesse)
    misses = [abs(errors / exact - 1).max() for errors in (ours.std, np.array(fit.errors))]
    gaps, calls = [], np.zeros(2)
    for k in {0, len(x) // 2, len(x) - 1}:
        for level in LEVELS:
            interval, mine = counted(meter, lambda k=k, level=level: ours.interval(k, level))
            _, theirs = counted(meter, lambda k=k, level=level: fit.minos(k, cl=level))
            if (found := fit.merrors[fit.parameters[k]]).is_valid:
                gaps.append(abs((interval - x[k]) / (found.lower, found.upper) - 1).max())
                calls += mine, theirs
    return ours.valid, *misses, our_calls, their_calls, max(gaps, default=np.nan), *calls


def bundled_models():
    """statsmodels' own models of its own data, whose standard errors come from exact Hessians."""

    def columns(name):
        data = getattr(sm.datasets, name).load_pandas()
        return data.endog.values, sm.add_constant(data.exog.values)

    y, features = columns("fair")
    yield "fair, logit", sm.Logit(1.0 * (y > 0), features)
    yield "spector, probit", sm.Probit(*columns("spector"))
    yield "cpunish, Poisson", sm.Poisson(*columns("cpunish"))
    yield "randhie, Poisson", sm.Poisson(*columns("randhie"))
    yield "randhie, negative binomial", sm.NegativeBinomialP(*columns("randhie"))
    yield "anes96, multinomial logit", sm.MNLogit(*columns("anes96"))
    yield "star98, binomial", sm.GLM(*columns("star98"), family=sm.families.Binomial())


def beside_statsmodels():
    for name, model in bundled_models():
        fit = model.fit() if isinstance(model, sm.GLM) else model.fit(disp=0, maxiter=500)
        meter, x, exact = Meter(), fit.params.ravel("F"), fit.bse.ravel("F")
        fun = meter(lambda p, model=model: -model.loglike(np.asarray(p)))
        ours, our_calls = counted(meter, partial(uncertainty, fun, x))
        theirs, their_calls = counted(meter, migrad(fun, x, exact, None).hesse)
        misses = [abs(errors / exact - 1).max() for errors in (ours.std, np.array(theirs.errors))]
        print(_ERRORS.format(name, len(x), ours.valid, *misses, our_calls, their_calls), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, nargs="+", default=[1])
    parser.add_argument("-v", action="store_true", help="print every model")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    np.seterr(all="ignore")
    rows = []
    for model in (m for seed in options.seed for m in models(np.random.default_rng(seed))):
        rows.append(row := compare(model))
        if options.v:
            print((_ERRORS + _INTERVALS).format(model.name, len(model.start), *row), flush=True)
    valid, ours, hesse, calls, hesse_calls, gaps, steps, minos_steps = np.transpose(rows)
    print(f"{len(rows)} fits, {valid.sum():.0f} valid")
    for name, misses in (("uncertainty", ours), ("HESSE", hesse)):
        print(
            f"{name:12} worst standard error off by {np.median(misses):.1e} in the median, at most "
            f"{misses.max():.1e}; within 0.1% in {np.sum(misses <= 1e-3)}"
        )
    ratios = calls / hesse_calls
    print(
        f"calls over HESSE's {geometric_mean(ratios):.2f}, at most {ratios.max():.2f}; "
        f"within the target of 1.5 in {np.sum(ratios <= 1.5)}"
    )
    compared = minos_steps > 0
    gaps, ratios = gaps[compared], steps[compared] / minos_steps[compared]
    print(
        f"intervals differ from MINOS's by {np.median(gaps):.1e} in the median, at most "
        f"{gaps.max():.1e}; within 0.3% in {np.sum(gaps <= 3e-3)} of {compared.sum()}\n"
        f"calls over MINOS's {geometric_mean(ratios):.2f}, at most {ratios.max():.2f} "
        "(target 1, aim 0.5)"
    )
    beside_statsmodels()


if __name__ == "__main__":
    main()
