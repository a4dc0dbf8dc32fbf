"""`history` and `progress`."""

import subprocess
import sys
from inspect import signature

import numpy as np
import pytest
from backends import host
from cases import BOWL, QUADRATIC, ROSENBROCK, each_method
from numpy.testing import assert_allclose, assert_array_equal

from minimize_ext import bfgs, gradient_descent, lbfgsb


@each_method()
def test_history_describes_the_run_and_leaves_it_alone(method):
    plain = BOWL.solve(method, options={"maxiter": 20})
    result = BOWL.solve(method, options={"maxiter": 20, "history": True, "return_all": True})
    assert "history" not in plain
    assert_array_equal(result.x, plain.x)

    history, points = result.history, np.array(result.allvecs)
    own = ["learning_rate"] if "learning_rate" in signature(method).parameters else []
    assert list(history) == ["nit", "fun", "grad_norm", "step", "nfev", "time", *own]
    counts = np.arange(result.nit + 1)
    # As in SciPy, Nelder-Mead's first simplex counts as an iteration, but is not shown.
    assert_array_equal(history.nit, np.delete(counts, 1) if method == "Nelder-Mead" else counts)
    assert_allclose(history.fun[1:], [BOWL.fun(x) for x in points[1:]], rtol=1e-14)
    assert np.isnan(history.step[0])
    assert_array_equal(history.step[2:], abs(np.diff(points, axis=0)).max(axis=1)[1:])
    slopes = [abs(BOWL.jac(x)).max() if method.spec.gradient else np.nan for x in points]
    assert_allclose(history.grad_norm, slopes, atol=1e-14)
    assert (np.diff([0, *history.nfev, result.nfev]) >= 0).all()
    assert (np.diff([0, *history.time]) >= 0).all()


def test_history_is_on_the_host_and_projects_the_gradient(backend):
    x0 = backend.array(QUADRATIC.x0, "float32")
    result = QUADRATIC.solve(lbfgsb, x0, bounds=[(0, 5)], options={"history": True})
    assert {type(column) for column in result.history.values()} == {np.ndarray}
    assert result.history.grad_norm[-1] < 1e-3 < abs(host(result.jac)).max()


@pytest.mark.parametrize(
    "options", [{}, {"line_search": "wolfe"}, {"learning_rate": lambda k: 0.01 / (k + 1)}]
)
def test_history_has_the_rate_of_each_step(options):
    options = {"maxiter": 4, "history": True} | options
    history = BOWL.solve(gradient_descent, options=options).history
    assert np.isnan(history.learning_rate[0])
    assert_allclose(history.learning_rate[1:], history.step[1:] / history.grad_norm[:-1])


def test_history_of_a_run_that_cannot_start():
    result = bfgs(lambda x: np.nan, [1.0], history=True)
    assert {column.shape for column in result.history.values()} == {(0,)}
    assert "history" in repr(result)


@each_method()
def test_progress_shows_the_last_figures(method, capsys):
    pytest.importorskip("tqdm")
    result = ROSENBROCK.solve(method, options={"progress": True, "maxiter": 9, "history": True})
    last = capsys.readouterr().err.split("\r")[-1]
    assert last.startswith(method.__name__)
    # COBYLA's `maxiter` counts calls.
    assert (f"{result.nit}it" if method == "COBYLA" else f"{result.nit}/9") in last
    # The last iterate, or the better point that a run cut short by its limit returns.
    assert any(f"f={f:.8g}" in last for f in (result.history.fun[-1], result.fun))
    assert (f"|g|={result.history.grad_norm[-1]:.2e}" in last) == method.spec.gradient


def test_progress_goes_on_from_a_resumed_count(backend, capsys):
    pytest.importorskip("tqdm")
    x0 = backend.array(ROSENBROCK.x0)
    first = ROSENBROCK.solve(bfgs, x0, options={"maxiter": 5})
    result = ROSENBROCK.solve(bfgs, x0, options={"resume": first, "progress": True})
    shown = capsys.readouterr().err
    assert "bfgs: 5it" in shown
    assert f"bfgs: {result.nit}it" in shown


def test_progress_of_a_run_that_cannot_start(capsys):
    pytest.importorskip("tqdm")
    assert not bfgs(lambda x: np.nan, [1.0], progress=True).success
    assert "f=nan" in capsys.readouterr().err


def test_features_that_are_off_import_nothing():
    script = (
        "import sys, minimize_ext; minimize_ext.bfgs(lambda x: x @ x, [1.0]);"
        "print(*{'tqdm', 'torch', 'numba', 'minimize_ext._run.archive'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""
