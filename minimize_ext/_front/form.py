"""Variables in the user's own form: an n-D or complex array, or nested dicts and lists of those.

Solvers see one real vector. It holds the leaves in the order of the keys, each in C order, with a
real part followed by its imaginary part. The user's functions get views of it.
"""

import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from math import prod
from typing import Any

import numpy as np
from array_api_compat import device, is_jax_array, is_torch_array
from scipy.optimize import OptimizeResult

from .._parts.arrays import Array, NumPySpace, Space, on_device_of
from .._run.complex_pairs import is_complex, library_of, to_pairs
from .._run.returns import as_own_array, split_pair
from .._solvers.solver import Spec
from .functions import Functions, gradient_with
from .inputs import is_foreign, start_array, start_vector
from .trees import Leaf, filled, is_branch, leaves_of, mapped, matched


def flatten(x0: Any, xp: Any = None) -> tuple["Form | None", Array]:
    """The form of `x0`, or None for a real vector; and its entries as a new real vector."""
    if type(x0) is np.ndarray and x0.ndim == 1 and x0.dtype.kind == "f" and xp is None:
        return None, start_vector(x0)  # the usual case, without the questions below
    if is_module(x0):
        from .module_form import flatten_module  # PyTorch is optional

        return flatten_module(x0)
    in_jax = getattr(xp, "__name__", "") == "jax.numpy"
    if not is_branch(x0):
        tree, x = _flatten_array(x0, None if in_jax else xp)
        given = [x0]
    else:
        tree, x, given = _flatten_tree(x0, None if in_jax else xp)
    like = next(filter(is_jax_array, given), None) if "jax" in sys.modules else None
    if in_jax or (like is not None and xp is None):
        from .jax_form import as_jax  # and so is JAX

        return as_jax(_leaf("", x, 0) if tree is None else tree, x, like)
    return None if tree is None else Form(tree), x


def is_module(x0: Any) -> bool:
    return isinstance(x0, getattr(sys.modules.get("torch.nn"), "Module", ()))


def _flatten_array(x0: Any, xp: Any) -> tuple[Leaf | None, Array]:
    x = start_array(x0)
    if x.ndim < 2 and not is_complex(x):
        return None, start_vector(x, xp)
    with on_device_of(x):
        return _leaf("", x, 0), start_vector(_entries(x), xp)


def _flatten_tree(x0: Any, xp: Any) -> tuple[Any, Array, list[Any]]:
    """Also gives the leaves as they came."""
    given: list[Any] = []
    arrays: list[Any] = []
    widths: set[int] = set()
    size = 0

    def visit(node: Any, path: str) -> Any:
        nonlocal size
        given.append(node)
        arrays.append(array := start_array(node, f"x0{path}"))
        leaf, typed = _leaf(path, array, size), node if is_foreign(node) else array
        library = library_of(typed)
        # Python's numbers and all integers take the precision of the others.
        if library.isdtype(typed.dtype, ("real floating", "complex floating")) and (
            typed is node or getattr(getattr(node, "dtype", None), "kind", "") in ("f", "c")
        ):
            widths.add(bits := library.finfo(typed.dtype).bits)
            leaf = leaf._replace(half=node.dtype) if bits == 16 and is_foreign(node) else leaf
        size = leaf.stop
        return leaf

    tree = mapped(visit, x0, "")
    foreign = [array for array in arrays if is_foreign(array)]
    if len({(library_of(array), str(device(array))) for array in foreign}) > 1:
        raise TypeError("The arrays in `x0` must all be of one library, and on one device.")
    home = foreign[0] if foreign else np.empty(0)
    library = library_of(home)
    dtype = library.float32 if max(widths, default=64) < 64 else library.float64
    with on_device_of(home):
        parts = [library.asarray(_entries(array), device=device(home)) for array in arrays]
        x = library.concat([library.astype(part, dtype) for part in parts]) if parts else home
        return tree, start_vector(x, xp), given


def _leaf(path: str, array: Any, start: int) -> Leaf:
    shape, paired = tuple(array.shape), is_complex(array)
    return Leaf(path, shape, paired, start, start + prod(shape) * (1 + paired))


def _entries(array: Any) -> Array:
    flat = library_of(array).reshape(array, (-1,))
    return to_pairs(flat) if is_complex(flat) else flat


class Form:
    """Converts between the solver's vector and the user's form. It pickles, for `workers`.

    Rows of points, as with `vectorized`, give each leaf a first axis.
    """

    has_autodiff = False

    def __init__(self, tree: Leaf | dict[Any, Any]) -> None:
        self.tree, self.leaves = tree, leaves_of(tree)
        self.sizes = [leaf.stop - leaf.start for leaf in self.leaves]
        halves = {str(leaf.half) for leaf in self.leaves if leaf.half is not None}
        self.rounding = max(
            (2.0**-7 if "bfloat" in name else 2.0**-10 for name in halves), default=0
        )
        """The relative error of the variables that functions get."""

    def __str__(self) -> str:
        return ", ".join(
            f"x{leaf.path}: {'complex ' * leaf.is_complex}{leaf.shape}" for leaf in self.leaves
        )

    def name(self, index: int) -> str:
        """An entry of the vector, as the user would type it."""
        leaf = next(leaf for leaf in self.leaves if index < leaf.stop)
        entry, part = divmod(index - leaf.start, 1 + leaf.is_complex)
        place = str([*map(int, np.unravel_index(entry, leaf.shape))]) if leaf.shape else ""
        return f"x{leaf.path}{place}{('.real', '.imag')[part] * leaf.is_complex}"

    def unpack(self, x: Any) -> Any:
        """Views of `x`, in the user's form."""
        if len(self.leaves) == 1:
            pieces = [x]
        elif type(x) is not np.ndarray and is_torch_array(x):
            # Autograd would make a whole vector for each slice, and `split` forbids overwriting.
            pieces = x.unsafe_split_with_sizes(self.sizes, -1)
        else:
            pieces = [x[..., leaf.start : leaf.stop] for leaf in self.leaves]
        return filled(self.tree, iter(pieces))

    def pack(self, value: Any, x: Any, source: str) -> Array:
        """What `source` returned at `x`, in the user's form, as a vector."""
        parts = [_packed(leaf, item, x, source) for leaf, item in matched(self.tree, value, source)]
        return parts[0] if len(parts) == 1 else library_of(x).concat(parts)

    def check_options(self, options: Mapping[str, Any]) -> None:
        """Raise for any that this form cannot serve."""

    def load(self, x: Array) -> None:
        """Leave `x` in the user's object, if that is changed in place."""

    def aside(self) -> AbstractContextManager[Any]:
        """A block in which calls leave no trace in that object."""
        return nullcontext()

    def show(self, x: Array) -> Any:
        """What the user's functions get."""
        return self.unpack(x)

    def adapt(self, functions: Functions, residuals: bool) -> Functions:
        """The functions as ones of the vector. A Jacobian of `residuals` is over it already."""
        fun, jac, hess, hessp, _ = functions
        return Functions(
            self.wrap(fun, _joint if jac is True and not residuals else _as_returned),
            self.wrap(jac, _as_returned if residuals else _gradient),
            hess if isinstance(hess, type) or hasattr(hess, "matvec") else self.wrap(hess),
            self.wrap(hessp, _product),
        )

    def differentiate(
        self, spec: Spec, given: Functions, args: tuple[Any, ...], order: int
    ) -> Functions:
        """As `adapt`, with derivatives up to `order`, for a form that `has_autodiff`."""
        raise NotImplementedError

    def adapt_constraint(self, fun: Any, jac: Any) -> tuple[Any, Any]:
        return self.wrap(fun), self.wrap(jac, _gradient_or_matrix)

    def wrap(self, function: Any, how: Callable[..., Any] | None = None) -> Any:
        """What is no function stays as it is, for those who check it."""
        return partial(how or _as_returned, self, function) if callable(function) else function

    def convert(self, result: OptimizeResult, gradients: tuple[str, ...]) -> None:
        """Put the points of a result, and its fields that are `gradients`, in the user's form."""
        names = ("x", *gradients)
        result.update({name: self.unpack(result[name]) for name in names if name in result})
        if "allvecs" in result:
            result["allvecs"] = [*map(self.unpack, result["allvecs"])]
        if not _prints(self.tree):
            object.__setattr__(result, "__class__", _ResultWithAnyKeys)


def _prints(tree: Any) -> bool:
    """Whether SciPy can print it: it raises at an empty dict, and at a key that is no string."""
    if type(tree) is not dict:
        return True
    return bool(tree) and all(isinstance(key, str) and _prints(tree[key]) for key in tree)


class _ResultWithAnyKeys(OptimizeResult):
    def __repr__(self) -> str:
        return repr(OptimizeResult({k: v if _prints(v) else str(v) for k, v in self.items()}))


def _packed(leaf: Leaf, value: Any, x: Any, source: str) -> Array:
    xp = library_of(x)
    if isinstance(value, complex):  # which a device would not take for its own dtype
        value = xp.asarray(np.asarray(value), device=device(x))
    elif type(value) is not type(x):
        value = as_own_array(NumPySpace(x) if xp is np else Space(x), value, source)
    if tuple(value.shape) not in (leaf.shape, (*x.shape[:-1], *leaf.shape)):
        raise ValueError(
            f"{source} returned shape {tuple(value.shape)} for x{leaf.path}, which has shape "
            f"{leaf.shape}."
        )
    flat = xp.reshape(value, (-1,))
    flat = to_pairs(flat) if leaf.is_complex else flat
    # Complex values for a real leaf are for the objective to judge.
    return flat if flat.dtype == x.dtype or is_complex(flat) else xp.astype(flat, x.dtype)


# The ways to call a function of the user's. They are at the top level so that they pickle.


def _as_returned(form: Form, function: Callable[..., Any], x: Array, *args: Any) -> Any:
    return function(form.show(x), *args)


def _gradient(form: Form, jac: Callable[..., Any], x: Array, *args: Any) -> Array:
    return form.pack(jac(form.show(x), *args), x, "`jac`")


def _joint(form: Form, fun: Callable[..., Any], x: Array, *args: Any) -> tuple[Any, Array]:
    value, gradient = split_pair(fun(form.show(x), *args))
    return value, gradient_with(value, lambda: form.pack(gradient, x, "With jac=True, `fun`"), x)


def _product(form: Form, hessp: Callable[..., Any], x: Array, p: Array, *args: Any) -> Array:
    return form.pack(hessp(form.show(x), form.unpack(p), *args), x, "`hessp`")


def _gradient_or_matrix(form: Form, jac: Callable[..., Any], x: Array, *args: Any) -> Any:
    value = jac(form.show(x), *args)
    shaped = isinstance(form.tree, Leaf) and getattr(value, "shape", None) == form.tree.shape
    if isinstance(value, Mapping) or (shaped and not hasattr(value, "tocsr")):
        return form.pack(value, x, "A constraint's `jac`")
    return value
