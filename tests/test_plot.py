import matplotlib.pyplot as plt
import numpy as np
import pytest
from backends import host
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from minimize_ext import minimize, plot, uncertainty
from minimize_ext.problems import ellipse, rosenbrock

RECORD = {"history": True, "return_all": True}


@pytest.fixture
def ax(monkeypatch):
    monkeypatch.setattr(plot, "_GRID", 12)
    return Figure().subplots()


def run(fun=rosenbrock, x0=rosenbrock.x0, method="bfgs", jac=rosenbrock.jac, **options):
    return minimize(fun, x0, method=method, jac=jac, options=RECORD | options)


def labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_convergence_draws_each_history(ax):
    results = [run(), run(method="lbfgsb")]
    assert plot.convergence(results, ax, x="nfev", y="grad_norm") is ax
    assert labels(ax) == ["bfgs", "lbfgsb"]
    for line, result in zip(ax.lines, results, strict=True):
        assert_array_equal(line.get_xdata(), result.history.nfev)
        assert_array_equal(line.get_ydata()[:-1], result.history.grad_norm[:-1])
    assert ax.get_yscale() == "log"


@pytest.mark.parametrize("offset", [0, 5, -5])
def test_convergence_shows_the_gap_to_the_least_value(ax, offset):
    result = run(lambda x: rosenbrock(x) + offset)
    plot.convergence({"mine": result}, ax)
    assert labels(ax) == ["mine"]
    assert ax.get_ylabel() == {0: "f", 5: "f - 5", -5: "f + 5"}[offset]
    assert_allclose(ax.lines[0].get_ydata()[:10], result.history.fun[:10] - offset)


def test_a_run_that_reaches_zero_leaves_through_the_bottom(ax):
    result = run(lambda x: x @ x, [2.0], jac=lambda x: 2 * x)
    heights = plot.convergence(result, ax).lines[0].get_ydata()
    assert result.fun == 0 < heights[-1] < ax.get_ylim()[0] < heights[0] < ax.get_ylim()[1]


def test_a_far_longer_run_does_not_squeeze_the_others(ax):
    plot.convergence([run(maxiter=2), run(method="sgd", learning_rate=1e-4, maxiter=50)], ax)
    assert ax.get_xscale() == "symlog"


def test_a_function_that_is_nowhere_finite_can_be_drawn(ax):
    plot.trajectory(lambda x: np.nan, run(), ax)
    assert len(ax.lines) == 1


def test_without_axes_there_is_a_new_figure():
    plt.switch_backend("agg")
    ax = plot.convergence(run(x0=[1, 1]))  # nothing above zero to draw
    assert ax.figure is plt.gcf()
    ax.figure.canvas.draw()
    plt.close(ax.figure)


def test_trajectory_draws_paths_over_the_contours(ax, backend):
    result = run(ellipse, backend.array([-4.0, 2.0, 1.0]), jac=ellipse.jac)
    assert plot.trajectory(ellipse, result, ax, variables=(0, 2)) is ax
    path = np.array([host(x)[[0, 2]] for x in result.allvecs])
    assert_array_equal(ax.lines[0].get_xydata(), path)
    assert ax.get_xlim()[0] < path[:, 0].min() < path[:, 0].max() < ax.get_xlim()[1]
    contours = ax.collections[1]
    corners = contours.allsegs[-3][0]
    heights = ellipse(np.insert(corners, 1, 0, axis=1))
    assert_allclose(heights, contours.levels[-3], rtol=0.05)


def test_trajectory_copes_with_divergence_residuals_and_nan(ax):
    def residuals(x):
        return np.array([np.sqrt(x[0] + 1.3), x[1]])

    with np.errstate(all="ignore"):
        diverged = run(method="sgd", learning_rate=1.0)
    assert abs(diverged.x).max() > 1e10
    plot.trajectory(residuals, [run(), diverged], ax)
    assert np.ptp(ax.get_xlim()) < 10


def test_trajectory_takes_variables_by_name(ax):
    def fun(p):
        return rosenbrock([p["a"], *p["b"]])

    result = minimize(fun, {"a": 0.0, "b": np.zeros(2)}, options={"return_all": True})
    plot.trajectory(fun, result, ax, variables=(0, 2))
    assert_array_equal(ax.lines[0].get_xydata(), [[p["a"], p["b"][1]] for p in result.allvecs])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x['a']", "x['b'][1]")


def test_bad_input_is_named(ax):
    plain = minimize(rosenbrock, rosenbrock.x0)
    with pytest.raises(ValueError, match="'history': True"):
        plot.convergence(plain, ax)
    with pytest.raises(ValueError, match="'return_all': True"):
        plot.trajectory(rosenbrock, plain, ax)
    with pytest.raises(ValueError, match="two of the 2 variables"):
        plot.trajectory(rosenbrock, run(), ax, variables=(0, 2))
    with pytest.raises(ValueError, match="'nit', 'nfev', 'time'"):
        plot.convergence(run(), ax, x="calls")
    with pytest.raises(ValueError, match="no results"):
        plot.convergence([], ax)


def test_a_mini_batch_run_is_smoothed_and_drawn_against_epochs(ax):
    def fun(x, rows):
        return np.mean((x - rows) ** 2), 2 * (x - rows.mean())

    rows = np.random.default_rng(0).normal(size=100)
    result = run(fun, [0.0], "sgd", True, data=rows, batch_size=8, epochs=8, learning_rate=1e-9)
    plot.convergence(result, ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("epochs", "f")
    epochs, heights = ax.lines[0].get_data()
    assert_array_equal(epochs, result.history.epochs)
    assert_allclose(heights[np.isin(epochs, [0, 5, 6, 7, 8])], np.mean(rows**2), rtol=1e-6)
    with pytest.raises(ValueError, match="bfgs has no `learning_rate`"):
        plot.convergence([result, run()], ax, y="learning_rate")


def test_profile_draws_the_curve_its_parabola_and_the_interval(ax):
    def counts(p):  # three events are seen, over a background that is known to 0.5
        return (
            p["signal"]
            + p["noise"]
            - 3 * np.log(p["signal"] + p["noise"])
            + 2 * (p["noise"] - 1) ** 2
        )

    errors = uncertainty(counts, {"signal": 2.0, "noise": 1.0}, bounds=(0, None))
    assert plot.profile(errors, "signal", ax, level=0.9) is ax
    assert labels(ax) == ["profile", "parabola", "90% interval"]
    values, rises = ax.lines[0].get_data()
    assert values[0] == 0
    high = errors.interval("signal", 0.9)[1]
    assert np.interp(high, values, rises) == pytest.approx(1.6449**2 / 2, rel=1e-2)
    assert_allclose(ax.lines[1].get_ydata(), (values - 2) ** 2 / (2 * 3.25), rtol=1e-3, atol=1e-9)


def test_profile_with_an_open_side(ax):
    errors = uncertainty(lambda p: np.logaddexp(0, -p[0]), [20.0])
    values, rises = plot.profile(errors, 0, ax).lines[0].get_data()
    assert labels(ax) == ["profile", "95% interval"]
    assert_allclose(rises, np.logaddexp(0, -values), atol=1e-6)
