"""SciPy's calling convention: the forms of input, the difference options and the errors."""

import warnings

import numpy as np
import pytest
import scipy.optimize
from backends import BACKENDS, host, namespace
from cases import BOWL, QUADRATIC, each_method
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import Bounds, OptimizeWarning, minimize, rosen, rosen_der

import minimize_ext
from minimize_ext import bfgs, lbfgsb
from minimize_ext._front.inputs import make_box
from minimize_ext._parts.arrays import space_of

X0 = np.array([-1.2, 1.0, 0.5])


def square(x):
    return x @ x


def points_tried(fun=rosen, x0=X0, **arguments):
    """The offsets from `x0` of the calls that the first gradient takes, and the result."""
    points = []
    result = lbfgsb(lambda x: (points.append(x), fun(x))[1], x0, maxiter=0, **arguments)
    return np.array(points[1:]) - x0, result


@pytest.mark.parametrize(
    ("diff", "calls", "rtol"), [("2-point", 3, 1e-6), ("3-point", 6, 1e-9), ("cs", 3, 1e-15)]
)
def test_diff_picks_the_scheme(diff, calls, rtol):
    offsets, result = points_tried(diff=diff)
    assert len(offsets) == calls
    assert_allclose(result.jac, rosen_der(X0), rtol=rtol)
    by_jac = minimize_ext.minimize(rosen, X0, method=lbfgsb, jac=diff, options={"maxiter": 0})
    assert_array_equal(by_jac.jac, result.jac)


def test_complex_steps_through_scipy_reach_full_accuracy():
    result = minimize(rosen, X0, method=bfgs, options={"diff": "cs", "gtol": 1e-11})
    assert result.success
    assert_allclose(result.x, 1, atol=1e-11)


def test_complex_steps_refuse_a_function_that_drops_the_imaginary_part():
    with pytest.raises(TypeError, match="imaginary"):
        bfgs(lambda x: np.linalg.norm(x - 1) ** 2, X0, diff="cs")


@pytest.mark.parametrize("eps", [1e-3, [1e-3, 1e-4, 1e-5]])
def test_eps_is_the_absolute_step(eps):
    assert_allclose(points_tried(eps=eps)[0], np.eye(3) * eps, rtol=1e-9)


def test_finite_diff_rel_step_is_relative():
    assert_allclose(points_tried(finite_diff_rel_step=1e-3)[0], np.diag(abs(X0)) * 1e-3, rtol=1e-9)


def test_steps_turn_back_at_a_bound():
    offsets, _ = points_tried(eps=1e-3, bounds=[(None, 1)])
    assert_allclose(np.diag(offsets), [1e-3, -1e-3, 1e-3])


@each_method(lambda spec: spec.gradient)
def test_vectorized_points_are_rows(method, backend):
    shapes = set()

    def residuals(x):
        shapes.add(tuple(x.shape))
        return (x - backend.array([1.0, -2.0, 0.5])) * backend.array([1.0, 2.0, 3.0])

    def fun(x):
        return namespace(x).sum(residuals(x) ** 2, axis=1)

    given = residuals if method.spec.residuals else fun
    result = method(given, backend.array(X0), vectorized=True)
    assert result.success, result.message
    assert_allclose(host(result.x), [1, -2, 0.5], atol=1e-3)
    assert {(1, 3), (3, 3)} <= shapes <= {(1, 3), (2, 3), (3, 3)}


def test_vectorized_takes_the_same_path():
    plain, together = bfgs(rosen, X0), bfgs(lambda x: rosen(x.T), X0, vectorized=True)
    assert_array_equal(together.x, plain.x)
    assert together.nfev == plain.nfev


def test_vectorized_by_columns_is_explained():
    with pytest.raises(ValueError, match="points are the rows"):
        bfgs(lambda x: (x**2).sum(axis=0), X0, vectorized=True)


def test_how_scipy_wraps_a_joint_gradient():
    """`resolve_jac` relies on this, which SciPy does not promise."""

    def both(x):
        return rosen(x), rosen_der(x)

    fun, jac = minimize(both, X0, jac=True, method=lambda fun, x0, jac, **_: (fun, jac))
    assert type(fun).__name__ == "MemoizeJac"
    assert jac.__self__ is fun
    assert fun.fun is both


def test_a_callable_object_with_a_gradient_method_is_not_unwrapped():
    class Model:
        fun = staticmethod(pytest.fail)
        __call__ = staticmethod(rosen)

        def gradient(self, x):
            return rosen_der(x)

    model = Model()
    assert minimize(model, X0, jac=model.gradient, method=bfgs).success


@each_method(lambda spec: not spec.gradient)
@pytest.mark.parametrize("front", [minimize, minimize_ext.minimize])
def test_a_method_without_derivatives_takes_a_joint_gradient(method, front):
    with pytest.warns(RuntimeWarning, match="does not use gradient"):
        result = front(lambda x: (QUADRATIC.fun(x), None), QUADRATIC.x0, jac=True, method=method)
    assert_array_equal(result.x, QUADRATIC.solve(method).x)


@pytest.mark.parametrize("form", [float, np.array, np.atleast_2d, np.longdouble, lambda f: [f]])
def test_any_single_number_is_a_value(form):
    result = bfgs(lambda x: form(rosen(x)), X0, jac=lambda x: list(rosen_der(x)))
    assert_array_equal(result.x, bfgs(rosen, X0, jac=rosen_der).x)
    assert type(result.fun) is float


@pytest.mark.parametrize("library", ["array_api_strict", "torch", "pandas"])
def test_other_libraries_may_return_their_own_host_arrays(library):
    module = pytest.importorskip(library)
    convert = module.Series if library == "pandas" else module.asarray
    if library == "torch":
        convert = lambda values: module.tensor(values, requires_grad=True)  # noqa: E731
    for jac in (lambda x: convert(rosen_der(x)), None):
        result = minimize(lambda x: convert(rosen(x)), X0, jac=jac, method=lbfgsb)
        assert type(result.x) is np.ndarray
        assert_array_equal(result.x, lbfgsb(rosen, X0, jac=jac and rosen_der).x)


def test_a_numpy_gradient_for_a_device_x_is_explained(device):
    with pytest.raises(TypeError, match="`jac` returned a NumPy array, but x is a"):
        bfgs(square, device.array(X0), jac=lambda x: np.ones(3))


def test_cupy_arrays_for_a_numpy_x_are_explained():
    cupy = pytest.importorskip("cupy")
    if "cupy" in BACKENDS:
        array = cupy.zeros(3)
    else:  # an array that is never read needs no GPU
        memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(0, 24, None, 0), 0)
        array = cupy.ndarray(3, float, memory)
    bounds = Bounds()
    bounds.lb = array
    for arguments in ({"jac": lambda x: array}, {"fun": lambda x: array}, {"bounds": bounds}):
        with pytest.raises(TypeError, match=r"CuPy array.*options=\{'xp': cupy\}"):
            minimize(**{"fun": square, "x0": X0, "method": lbfgsb} | arguments)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"fun": 3.0}, TypeError, "`fun` must be a function, not float"),
        ({"fun": lambda x: None}, TypeError, "`return` missing"),
        ({"fun": lambda x: x}, ValueError, r"scalar value, not shape \(3,\).*gauss_newton"),
        ({"fun": lambda x: (1.0, x)}, ValueError, "pass jac=True"),
        ({"fun": lambda x: 1j}, TypeError, "real numbers"),
        ({"fun": lambda x: "1.0"}, TypeError, "real numbers"),
        ({"jac": True}, ValueError, r"must return \(value, gradient\)"),
        ({"jac": lambda x: None}, TypeError, "`jac` returned None"),
        ({"jac": X0}, TypeError, "`jac` must be a function"),
        ({"jac": "4-point"}, ValueError, "`jac` must be one of '2-point'"),
        ({"x0": []}, ValueError, "empty"),
        ({"x0": np.ones((2, 0))}, ValueError, "empty"),
        ({"x0": ["one"]}, TypeError, "'x0' must hold numbers"),
        ({"x0": None}, TypeError, "'x0' must hold numbers"),
        ({"callback": 3}, TypeError, "`callback` must be a function"),
        ({"bounds": (0, 1, 2)}, ValueError, "pair for each variable"),
        ({"bounds": [("a", "b")]}, ValueError, "bounds must be numbers"),
        ({"bounds": [(np.inf, None)]}, ValueError, "upper bound is less"),
        ({"xp": "cupy"}, TypeError, "`xp` must be an array library"),
        ({"maxiter": "many"}, TypeError, "`maxiter` must be a number"),
        ({"maxiter": np.nan}, ValueError, "`maxiter`"),
        ({"maxfun": -1}, ValueError, "`maxfun` must be at least 0"),
        ({"maxtime": -1}, ValueError, "`maxtime` must be at least 0"),
        ({"tol": np.nan}, ValueError, "`tol` must be a number"),
        ({"diff": "central"}, ValueError, "`diff` must be one of"),
        ({"eps": [1e-3, 1e-3]}, ValueError, "`eps` must be a finite number, or one for each"),
        ({"eps": np.nan}, ValueError, "`eps` must be a finite number"),
        ({"checkpoint": True}, TypeError, "`checkpoint` must be the path"),
        ({"checkpoint_every": 60}, ValueError, "needs `checkpoint`"),
        ({"workers": 0}, ValueError, "`workers` must be at least 1"),
        ({"workers": map, "vectorized": True}, ValueError, "not both"),
    ],
)
def test_bad_input_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        lbfgsb(**{"fun": square, "x0": X0} | arguments)


@pytest.mark.parametrize("front", [minimize, minimize_ext.minimize, None])
def test_warnings_point_at_the_users_line(front):
    with pytest.warns((OptimizeWarning, RuntimeWarning)) as caught:
        if front:
            front(rosen, X0, method=bfgs, hess=rosen, options={"gtoll": 1, "disp": 1, "maxiter": 1})
        else:
            bfgs(rosen, X0, hess=rosen, gtoll=1, disp=1, maxiter=1)
    assert [warning.filename for warning in caught] == [__file__] * 3


@pytest.mark.parametrize(("iprint", "prints"), [(-1, False), (0, False), (1, True), (99, True)])
def test_iprint_as_callers_of_lbfgsb_send_it(iprint, prints, capsys):
    options = {"iprint": iprint, "disp": None, "maxfun": 1e4, "maxls": 20, "eps": 1e-8}
    assert minimize(square, X0, method=lbfgsb, options=options).success
    assert bool(capsys.readouterr().out) == prints


@pytest.mark.parametrize(("iprint", "disp"), [(0, True), (1, True), (1, False)])
def test_iprint_of_slsqp_needs_disp(iprint, disp, capsys):
    minimize_ext.slsqp(square, X0, iprint=iprint, disp=disp)
    assert bool(capsys.readouterr().out) == (iprint and disp)


def test_a_negative_maxiter_allows_no_iterations_as_in_scipy():
    assert bfgs(square, X0, maxiter=-1).nit == 0


def test_a_named_tolerance_wins_over_tol():
    tight = minimize(rosen, X0, method=bfgs, jac=rosen_der, tol=1e-9)
    both = minimize(rosen, X0, method=bfgs, jac=rosen_der, tol=1, options={"gtol": 1e-9})
    assert both.nit == tight.nit > minimize(rosen, X0, method=bfgs, jac=rosen_der, tol=1).nit


def test_minimize_picks_a_method_and_hands_on_what_we_lack():
    def fields(**arguments):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # SciPy's, about its own Hessian update
            return minimize_ext.minimize(BOWL.fun, BOWL.x0, **arguments)

    assert isinstance(fields().hess_inv, np.ndarray)
    assert isinstance(fields(bounds=[(0, 3)]).hess_inv, scipy.optimize.LbfgsInvHessProduct)
    assert "multipliers" in fields(constraints={"type": "eq", "fun": lambda x: x[0]})
    assert "barrier_parameter" in fields(method="trust-constr", bounds=[(0, 3)] * 3)
    with pytest.raises(ValueError, match=r"Unknown solver 'adamm'\. Did you mean 'adam'"):
        fields(method="adamm")


@pytest.mark.parametrize("name", ["L-BFGS-B", "TNC", "SLSQP"])
def test_bounds_that_fix_everything_take_one_call(name):
    result = minimize_ext.minimize(square, [5, 5], method=name, bounds=[(1, 1), (2, 2)])
    assert (result.success, result.nfev, result.fun) == (True, 1, 5)
    assert result.message == "All independent variables were fixed by bounds."


@pytest.mark.parametrize("n", [3, 10_000])
def test_each_form_of_bounds_gives_the_same_box(n, backend):
    space = space_of(backend.array(np.zeros(n)))
    forms = [
        [(0, None)] * n,
        [[0.0, np.inf] for _ in range(n)],
        zip(np.zeros(n), [None] * n, strict=True),
        np.array([(0, None)] * n),
        [(np.zeros(1), None)] + [(0, np.inf)] * (n - 1),
        Bounds(np.zeros(n), None),
        backend.array([[0, np.inf]] * n),
    ]
    for bounds in forms:
        box = make_box(space, bounds)
        assert_array_equal(host(space.copy(box.lower)), np.zeros(n), strict=True)
        assert_array_equal(host(space.copy(box.upper)), np.full(n, np.inf), strict=True)
    assert make_box(space, [(None, np.inf)] * n) is None
    with pytest.raises(ValueError, match="number of bounds"):
        make_box(space, [(0, 1)] * (n + 1))


def test_the_box_does_not_share_the_users_arrays():
    bounds = Bounds(np.zeros(3), np.ones(3))
    box = make_box(space_of(X0), bounds)
    bounds.lb[:] = bounds.ub[:] = 7
    assert_array_equal(box, [np.zeros(3), np.ones(3)])


def test_float32_bounds_round_inwards():
    box = make_box(space_of(np.float32(X0)), [(0.7, 1e300), (0.1, 0.1), (-1e300, 0.1)])
    assert float(box.lower[0]) >= 0.7
    assert float(box.upper[2]) <= 0.1
    assert box.lower[1] == box.upper[1] == np.float32(0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bounds": np.zeros((2, 3))}, r"has shape \(2, 3\)"),
        ({"fun": lambda x: (x @ x, 2 * x), "l1": 1}, "pass jac=True"),
    ],
)
def test_a_slip_in_the_arguments_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        lbfgsb(**{"fun": square, "x0": X0} | arguments)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"fun": 1.0}, TypeError, "must be a function"),
        ({"bracket": 1.0}, ValueError, "2 or 3 distinct"),
        ({"bounds": (0, 1, 2)}, ValueError, r"Give \(lower, upper\)"),
    ],
)
def test_a_slip_in_the_arguments_of_a_scalar_search_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        minimize_ext.minimize_scalar(**{"fun": np.cos} | arguments)


def test_unused_products_are_mentioned():
    with pytest.warns(RuntimeWarning, match="hessp"):
        bfgs(square, X0, hessp=lambda x, p: 2 * p)


def test_a_half_precision_start_is_solved_in_float32():
    assert bfgs(square, X0.astype(np.float16), bounds=[]).x.dtype == np.float32


def test_a_callback_need_have_no_signature():
    assert bfgs(square, X0, callback=max).success


def test_a_method_of_the_callers_own_is_called_as_scipy_calls_it():
    def method(fun, x0, **arguments):
        return scipy.optimize.OptimizeResult(x=x0, fun=fun(x0), tol=arguments["tol"])

    result = minimize_ext.minimize(square, X0, method=method, tol=0.1)
    assert (result.fun, result.tol) == (square(X0), 0.1)
