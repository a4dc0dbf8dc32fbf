"""S2MPJ problems with their functions expanded into straight-line code.

S2MPJ interprets a problem's groups and elements at every call. Here it does so once, on symbols
that write down the arithmetic, and the code is kept under build/. A function that branches on a
value, or whose code disagrees with the loader's, stays the loader's.

The code works on NumPy scalars, so overflow and domain errors give inf and NaN. It rounds as the
loader does except in dot products, and it leaves out products with a constant zero, so an entry of
a derivative does not become NaN because another is infinite.
"""

import inspect
import logging
import sys
import zlib
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import numpy as np
from optiprofiler.problem_libs.s2mpj import s2mpj_load

TAG = f"{version('optiprofiler')}-{zlib.crc32(Path(__file__).read_bytes()):08x}"
"""Changes whenever the code that is written could."""
CACHE = Path(__file__).parents[1] / "build" / "straight_line" / TAG
FUNCTIONS = "fun", "grad", "hess", "cub", "ceq", "jcub", "jceq", "hcub", "hceq"
UFUNCS = "exp", "log", "log10", "sqrt", "sin", "cos", "tan", "arctan", "sinh", "cosh", "tanh"
NAMESPACE = {name: getattr(np, name) for name in (*UFUNCS, "array", "asarray", "inf", "nan")}


class Symbol:
    """A number that depends on x. The tape maps each expression so far to its symbol."""

    def __init__(self, tape, form, operands=()):
        self.tape, self.name, self.operands = tape, f"v{len(tape)}", operands
        self.code = form.format(*map(text, operands))

    def apply(self, form, *operands):
        symbol = Symbol(self.tape, form, operands)
        return self.tape.setdefault(symbol.code, symbol)

    def __neg__(self):
        return self.apply("-{}", self)

    def __abs__(self):
        return self.apply("abs({})", self)

    def __bool__(self, other=None):
        raise TypeError("a branch depends on x")

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__


def operator(sign, reflected):
    def method(self, other):
        if isinstance(other, np.ndarray):
            return NotImplemented
        if not isinstance(other, Symbol):
            if sign == "*" and other == 0:
                return 0.0
            if other == (sign not in "+-") and (sign in ("+", "*") or not reflected):
                return self
        return self.apply(f"{{}} {sign} {{}}", *((other, self) if reflected else (self, other)))

    return method


for word, sign in {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "pow": "**"}.items():
    setattr(Symbol, f"__{word}__", operator(sign, reflected=False))
    setattr(Symbol, f"__r{word}__", operator(sign, reflected=True))
for word in UFUNCS:  # On an object, NumPy calls the method that has the ufunc's name.
    setattr(Symbol, word, lambda self, word=word: self.apply(word + "({})", self))


def scalar(value):
    return scalar(value.flat[0]) if isinstance(value, np.ndarray) else value


def text(value):
    return value.name if isinstance(value, Symbol) else f"({float(value)!r})"


def trace(problem, function):
    """The source of one function, from a run of the loader's on symbols. It spoils `problem`."""
    native = inspect.getclosurevars(problem._fun).nonlocals["p"]
    if hasattr(getattr(native, "H", None), "toarray"):
        native.H = native.H.toarray()
    tape, real_zeros = {}, np.zeros

    def zeros(shape, dtype=object, **options):
        return real_zeros(shape, dtype, **options)

    def dense(given):
        return zeros(given) if isinstance(given, tuple) else given.copy()

    for i in range(problem.n):
        tape[i] = Symbol(tape, f"x[{i}]")
    library = sys.modules[native.evalgrsum.__module__]
    with ExitStack() as stack:
        stack.enter_context(patch("numpy.zeros", zeros))
        stack.enter_context(patch.multiple(library, lil_matrix=dense, to_scalar=scalar))
        stack.enter_context(patch.object(sys.modules[native.__module__], "to_scalar", scalar))
        # The loader turns an error into a logged warning and NaN, which `agrees` then rejects.
        stack.enter_context(patch.object(logging.Logger, "warning"))
        result = np.asarray(getattr(problem, f"_{function}")(np.array(list(tape.values()))))
    entries = [scalar(entry) for entry in result.flat]
    needed, lines = set(map(text, entries)), []
    for symbol in reversed(tape.values()):
        if symbol.name in needed:
            needed.update(map(text, symbol.operands))
            lines.append(f"{symbol.name} = {symbol.code}")
    listed = ", ".join(map(text, entries))
    returned = f"array([{listed}]).reshape({result.shape})" if result.ndim else f"float({listed})"
    body = [f"def {function}(x):", "x = asarray(x, float)", *lines[::-1], f"return {returned}\n"]
    return "\n    ".join(body)


def compiled(source):
    functions = {}
    exec(source, dict(NAMESPACE), functions)
    return functions


def agrees(ours, theirs, problem):
    """Whether they match at the start and at random points near it, and are somewhere finite."""
    noise = np.random.default_rng(0).normal(size=(4, problem.n)) * [[0], [0.01], [0.1], [1]]
    points = problem.x0 + noise * np.where(problem.x0, problem.x0, 1)
    compared = False
    for x in points:
        a, b = np.asarray(ours(x)), np.asarray(theirs(x))
        finite = np.isfinite(b).all()
        if a.shape != b.shape or np.isfinite(a).all() != finite:
            return False
        if finite and not np.allclose(a, b, rtol=1e-10, atol=1e-13 * abs(b).max()):
            return False
        compared |= finite
    return compared


def expand(name, problem):
    """The source of each of the problem's functions that can be traced."""
    spare, sources = s2mpj_load(name), []
    for function in FUNCTIONS:
        with np.errstate(all="ignore"):
            if np.size(getattr(problem, function)(problem.x0)):
                source = trace(spare, function)
                if agrees(compiled(source)[function], getattr(problem, function), problem):
                    sources.append(source)
                else:
                    print(f"{name}: {function} stays the loader's", file=sys.stderr)
    return "\n".join(sources)


def load(name):
    """What `s2mpj_load` returns, with quicker functions."""
    problem, path = s2mpj_load(name), CACHE / f"{name}.py"
    if not path.exists():
        source = expand(name, problem)
        CACHE.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    vars(problem).update(compiled(path.read_text()))
    return problem
