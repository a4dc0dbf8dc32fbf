"""Libraries that call SciPy for their users run our methods, and get the answers they expect."""

import inspect
import threading
import warnings
from collections import Counter
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import scipy.optimize as so
import scipy.stats
from cases import BOWL, each_method
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize, rosen, rosen_der, rosen_hess

from minimize_ext import lbfgsb, nelder_mead, powell, replace_scipy, slsqp
from minimize_ext._front import method as method_module
from minimize_ext._front import scalar as scalar_module
from minimize_ext._front.result import method_name
from minimize_ext._front.scalar import SCALAR_METHODS

X0 = [-1.2, 1.0]
BOX = [(-3, 3), (-3, 3)]


@pytest.fixture
def ran(monkeypatch):
    """Counts the runs of each of our methods."""
    runs, solve = Counter(), method_module.solve

    def counting(solver, *args):
        runs[solver.spec.name] += 1
        return solve(solver, *args)

    monkeypatch.setattr(method_module, "solve", counting)
    return runs


def both_ways(fit, ran, name):
    """What `fit` gives with our methods and with SciPy's."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # SciPy's own complaints are not under test
        theirs = fit()
    assert not ran
    with replace_scipy():
        ours = fit()
    assert set(ran) == {name}
    return ours, theirs


# The context itself


@each_method(lambda spec: spec.scipy_name)
def test_each_string_runs_our_method(method):
    with replace_scipy():
        result = minimize(x0=BOWL.x0, method=method.spec.scipy_name, **BOWL.inputs(method))
    assert method_name(result) == method.__name__
    assert_array_equal(result.x, BOWL.solve(method).x)


def test_the_defaults_and_difference_schemes():
    with replace_scipy():
        assert method_name(minimize(rosen, X0)) == "bfgs"
        assert method_name(minimize(rosen, X0, (), None, None, None, None, BOX)) == "lbfgsb"
        assert method_name(minimize(rosen, X0, constraints={"type": "eq", "fun": sum})) == "slsqp"
        assert_allclose(minimize(rosen, X0, jac="cs", tol=1e-11).x, 1, atol=1e-11)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("brent", {}),
        ("bounded", {"bounds": (0, 1e-6)}),
        ("golden", {"method": "Golden", "bracket": (0, 1e-6)}),
    ],
)
def test_scalar_methods(name, arguments):
    def fun(x):
        return (1e7 * x - 2) ** 4

    with replace_scipy():
        result = so.minimize_scalar(fun, **arguments)
    direct = so.minimize_scalar(fun, **arguments | {"method": SCALAR_METHODS[name]})
    assert (result.x, result.nfev) == (direct.x, direct.nfev)
    assert result.x != so.minimize_scalar(fun, **arguments).x


def test_what_we_lack_is_left_alone(ran):
    with replace_scipy():
        assert minimize(rosen, X0, method=lambda *_, **__: "mine") == "mine"
        with pytest.raises(ValueError, match="Unknown solver"):
            minimize(rosen, X0, method="adam")
    assert not ran


def test_it_nests_and_restores_after_an_error():
    def look():
        functions = (so.minimize, so.minimize_scalar, so.fmin, so.fmin_l_bfgs_b)
        return [(f, f.__code__, f.__defaults__, f.__kwdefaults__, dict(vars(f))) for f in functions]

    def fail_inside():
        with replace_scipy():
            with replace_scipy():
                assert inspect.signature(minimize) == signature
            assert method_name(minimize(rosen, X0)) == "bfgs"
            raise KeyError

    before, signature = look(), inspect.signature(minimize)
    with pytest.raises(KeyError):
        fail_inside()
    assert look() == before
    assert method_name(minimize(rosen, X0)) is None


def test_blocks_in_threads_may_overlap():
    entered, released, names = threading.Event(), threading.Event(), []

    def work():
        with replace_scipy():
            entered.set()
            released.wait(60)
            names.append(method_name(minimize(rosen, X0)))

    thread = threading.Thread(target=work)
    with replace_scipy():
        thread.start()
        entered.wait(60)
    released.set()
    thread.join()
    assert names == ["bfgs"]
    assert method_name(minimize(rosen, X0)) is None


def test_it_reaches_references_taken_earlier():
    solve = partial(minimize, rosen)
    with replace_scipy():
        assert method_name(solve(X0)) == "bfgs"


@pytest.mark.parametrize(
    ("function", "name", "arguments"),
    [
        ("fmin", "nelder_mead", {"xtol": 1e-6, "ftol": 1e-9, "maxfun": 5000}),
        ("fmin_powell", "powell", {"xtol": 1e-6}),
        ("fmin_cg", "cg", {"fprime": rosen_der, "gtol": 1e-7}),
        ("fmin_bfgs", "bfgs", {"epsilon": 1e-9, "gtol": 1e-4}),
        ("fmin_ncg", "newton_cg", {"fprime": rosen_der, "fhess": rosen_hess, "avextol": 1e-9}),
    ],
)
@pytest.mark.parametrize(("full_output", "retall"), [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_the_older_functions_return_what_scipys_do(
    function, name, arguments, full_output, retall, ran
):
    call = partial(getattr(so, function), rosen, X0, **arguments)
    ours, theirs = both_ways(
        partial(call, full_output=full_output, retall=retall, disp=0), ran, name
    )
    assert type(ours) is type(theirs)
    if not (full_output or retall):
        ours, theirs = [ours], [theirs]
    assert_allclose(ours[0], theirs[0], atol=1e-3)
    if retall:
        assert_array_equal(ours[-1][0], X0)
        ours, theirs = ours[:-1], theirs[:-1]
    for mine, other in zip(ours, theirs, strict=True):
        assert np.shape(mine) == np.shape(other)
        assert np.asarray(mine).dtype.kind == np.asarray(other).dtype.kind


@pytest.mark.parametrize(
    "arguments",
    [
        {"func": rosen, "fprime": rosen_der, "m": 5, "factr": 10, "pgtol": 1e-9},
        {"func": rosen, "approx_grad": True, "epsilon": 1e-8, "maxfun": 500},
        {"func": lambda x: (rosen(x), rosen_der(x))},
    ],
)
def test_fmin_l_bfgs_b(arguments, ran):
    call = partial(so.fmin_l_bfgs_b, x0=X0, bounds=[(None, 0.5), (None, None)], **arguments)
    ours, theirs = both_ways(call, ran, "lbfgsb")
    assert_allclose(ours[0], theirs[0], atol=1e-5)
    assert ours[1] == pytest.approx(theirs[1])
    assert ours[2].keys() == theirs[2].keys()
    assert ours[2]["warnflag"] == 0


def shifted(x, a, b):
    return np.sum((x - a - b) ** 2) + 1


def shifted_slope(x, a, b):
    return 2 * (x - a - b)


def room(x, a, b):
    return a + b - 1 - x[0]


OLDER_CALLS = [
    ("fmin_cg", {"x0": X0, "disp": 0}),
    ("fmin_bfgs", {"x0": X0, "disp": 0}),
    ("fmin_ncg", {"x0": X0, "fprime": shifted_slope, "disp": 0}),
    ("fmin_l_bfgs_b", {"x0": X0, "approx_grad": True}),
    ("fmin_tnc", {"x0": X0, "fprime": shifted_slope, "disp": 0, "bounds": [(0, 1), (0, None)]}),
    ("fmin_tnc", {"x0": X0, "approx_grad": 1, "messages": 0, "pgtol": 1e-6, "fmin": 1}),
    ("fmin_slsqp", {"x0": X0, "ieqcons": [room], "iprint": 0, "bounds": [(0, 9), (0, 1)]}),
    ("fmin_slsqp", {"x0": X0, "eqcons": [room], "disp": 0, "full_output": 1, "acc": 1e-9}),
    ("fmin_slsqp", {"x0": X0, "f_eqcons": room, "fprime_eqcons": lambda *_: [-1, 0], "disp": 0}),
    ("fmin_slsqp", {"x0": X0, "f_ieqcons": room, "fprime": shifted_slope, "iter": 9, "disp": 0}),
    ("fmin_cobyla", {"x0": X0, "cons": room, "rhoend": 1e-6, "maxfun": 500}),
    ("fmin_cobyla", {"x0": X0, "cons": [room], "consargs": (1, 2.5), "rhoend": 1e-8}),
    ("fminbound", {"x1": 0, "x2": 5}),
    ("fminbound", {"x1": 0, "x2": 2, "full_output": 1, "xtol": 1e-7, "maxfun": 99}),
    ("brent", {}),
    ("brent", {"brack": (0, 2, 9), "full_output": 1, "tol": 1e-6, "maxiter": 99}),
    ("golden", {}),
    ("golden", {"brack": (0, 2), "full_output": 1, "tol": 1e-6, "maxiter": 99}),
]


@pytest.mark.parametrize(("function", "arguments"), OLDER_CALLS)
def test_the_older_functions_unpack_any_args(function, arguments, ran, monkeypatch, capsys):
    call, solve = partial(getattr(so, function), shifted, **arguments), scalar_module.solve_scalar
    monkeypatch.setattr(scalar_module, "solve_scalar", lambda *a: ran.update("s") or solve(*a))
    theirs = call(args=(1, 2))
    assert not ran
    for args in ((1, 2), [1, 2], np.array([1, 2])):
        with replace_scipy():
            ours = call(args=args)
        assert type(ours) is type(theirs)
        pairs = [*zip(ours, theirs, strict=True)] if type(ours) is tuple else [(ours, theirs)]
        assert_allclose(*pairs[0], atol=1e-3)
        for mine, other in pairs:
            assert np.shape(mine) == np.shape(other)
            assert np.asarray(mine).dtype.kind == np.asarray(other).dtype.kind
    assert ran.total() == 3
    assert not capsys.readouterr().out


def test_the_order_of_counts_and_status():
    with replace_scipy():
        assert so.fminbound(np.cos, 0, 5, maxfun=3, full_output=1, disp=0)[2:] == (1, 3)
        assert so.fmin_tnc(rosen, X0, rosen_der, maxfun=4)[1:] == (4, 3)
        assert so.fmin_slsqp(rosen, X0, iter=2, full_output=1, disp=0)[2:4] == (2, 9)
        *_, nit, nfev = so.brent(np.cos, maxiter=2, full_output=1)
        assert nit == 2 < nfev


@pytest.mark.parametrize("function", [so.brent, so.golden])
def test_no_bracket_is_an_error_where_there_is_no_status(function):
    for context in (nullcontext, replace_scipy):
        with context(), pytest.raises(RuntimeError, match="valid bracket"):
            function(lambda x: 1.0)


# Callers that take a method


def bumpy(x):
    return float(np.sum((x - 0.3) ** 2 - 2 * np.cos(3 * (x - 0.3))))


takes_a_polisher = pytest.mark.skipif(
    np.lib.NumpyVersion(scipy.__version__) < "1.17.0", reason="`polish` is only a switch"
)
GLOBAL_SEARCHES = {
    "basinhopping": lambda method: so.basinhopping(
        bumpy, [2, 2], 20, stepsize=2, minimizer_kwargs={"method": method}, rng=0
    ),
    "dual_annealing": lambda method: so.dual_annealing(
        bumpy, BOX, maxiter=50, minimizer_kwargs={"method": method, "bounds": BOX}, rng=0
    ),
    "shgo": lambda method: so.shgo(bumpy, BOX, minimizer_kwargs={"method": method}),
    "differential_evolution": lambda method: so.differential_evolution(
        bumpy, BOX, maxiter=10, polish=partial(minimize, method=method), rng=0
    ),
}


@pytest.mark.parametrize(
    "search",
    [
        pytest.param(name, marks=[takes_a_polisher] * ("evolution" in name))
        for name in GLOBAL_SEARCHES
    ],
)
@pytest.mark.parametrize("method", [lbfgsb, slsqp], ids=repr)
def test_scipys_global_searches(search, method, ran):
    search = GLOBAL_SEARCHES[search]
    by_string, theirs = both_ways(partial(search, method.spec.scipy_name), ran, method.__name__)
    runs = ran.pop(method.__name__)
    ours = search(method)
    assert ran == {method.__name__: runs}
    assert_allclose([ours.x, by_string.x], [theirs.x] * 2, atol=1e-3)
    assert_allclose([ours.fun, by_string.fun], -4, atol=1e-8)


@takes_a_polisher
def test_differential_evolution_takes_a_bare_method(ran):
    result = so.differential_evolution(bumpy, BOX, maxiter=10, polish=lbfgsb, rng=0)
    assert ran == {"lbfgsb": 1}
    assert_allclose(result.x, 0.3, atol=1e-6)


@pytest.mark.parametrize("method", [lbfgsb, nelder_mead, powell], ids=repr)
def test_stats_fit(method, ran):
    data = scipy.stats.gamma(3, scale=2).rvs(200, random_state=0)
    fit = partial(
        scipy.stats.fit, scipy.stats.gamma, data, {"a": (1, 9), "scale": (0.1, 9)}, guess=[2, 0, 1]
    )
    theirs = fit(optimizer=partial(minimize, method="L-BFGS-B"))
    ours = fit(optimizer=method)
    assert ran == {method.__name__: 1}
    assert ours.success
    assert_allclose(ours.params, theirs.params, rtol=1e-3)


@pytest.fixture(scope="module")
def sample():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, 3))
    return features, (features @ [1.5, -1, 0.3] + rng.logistic(size=200) > 0).astype(int)


@pytest.mark.parametrize("method", [lbfgsb, slsqp], ids=repr)
def test_statsmodels_keeps_the_bounds_of_a_min_method(method, sample, ran):
    from statsmodels.discrete.discrete_model import Logit

    fit = partial(Logit(*sample[::-1]).fit, method="minimize", bounds=[(-2, 0.5)] * 3, disp=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs = fit(min_method=method.spec.scipy_name)
    ours = fit(min_method=method)
    assert ran == {method.__name__: 1}
    assert ours.mle_retvals["converged"]
    assert ours.params[0] == 0.5
    assert_allclose(ours.params, theirs.params, atol=5e-3)
    assert ours.llf >= theirs.llf - 1e-8


# Callers that name a method themselves


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_logistic_regression(dtype, ran):
    from sklearn.datasets import load_wine
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import scale

    features, labels = load_wine(return_X_y=True)
    features = scale(features).astype(dtype)
    ours, theirs = both_ways(lambda: LogisticRegression().fit(features, labels), ran, "lbfgsb")
    assert_allclose(ours.predict_proba(features), theirs.predict_proba(features), atol=5e-3)
    assert ours.coef_.dtype == theirs.coef_.dtype


def test_gaussian_process(sample, ran):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    x = sample[0][:40, :1]
    y = np.sin(2 * x[:, 0]) + 0.1 * sample[0][:40, 1]
    kernel = 1.0 * kernels.RBF() + kernels.WhiteKernel()
    ours, theirs = both_ways(lambda: GaussianProcessRegressor(kernel).fit(x, y), ran, "lbfgsb")
    assert_allclose(ours.kernel_.theta, theirs.kernel_.theta, atol=1e-3)


@pytest.mark.parametrize(
    ("method", "name"),
    [
        *[(name, name) for name in ("bfgs", "cg", "powell")],
        ("lbfgs", "lbfgsb"),
        ("ncg", "newton_cg"),
        ("nm", "nelder_mead"),
        ("minimize", "bfgs"),
    ],
)
def test_statsmodels_logit(method, name, sample, ran):
    from statsmodels.discrete.discrete_model import Logit

    fit = partial(Logit(*sample[::-1]).fit, method=method, maxiter=1000, disp=0)
    ours, theirs = both_ways(fit, ran, name)
    assert ours.mle_retvals["converged"]
    assert_allclose(ours.params, theirs.params, atol=1e-2)
    assert_allclose(ours.bse, theirs.bse, rtol=1e-2)


@pytest.mark.parametrize(
    ("method", "name"),
    [
        *[(name, name) for name in ("lbfgsb", "bfgs", "cg", "powell", "tnc", "slsqp", "cobyla")],
        ("nelder", "nelder_mead"),
    ],
)
def test_lmfit(method, name, sample, ran):
    import lmfit

    t = np.linspace(0, 4, 50)
    y = 3 * np.exp(-1.3 * t) + 0.02 * sample[0][:50, 0]
    start = lmfit.create_params(height=2, rate={"value": 1, "min": 0})

    def fit():
        found = lmfit.minimize(lambda p: p["height"] * np.exp(-p["rate"] * t) - y, start, method)
        return list(found.params.valuesdict().values())

    assert_allclose(*both_ways(fit, ran, name), rtol=2e-3)
