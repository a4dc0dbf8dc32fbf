"""Vector operations for CuPy: each rule is one kernel launch on the current stream."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import cupy
import numpy as np

from .cuda_source import SYNTAX, THREADS, gather_source, rule_source
from .protocol import Operand
from .space import Array, Rule, Scalar, Space, inner_product
from .tracing import Program, describe, trace

# Blocks for each processor. The larger number moves long vectors 3% faster on an H200, but gives
# the last block more partial sums to add.
_FEWEST_BLOCKS, _MOST_BLOCKS = 8, 32


@cache
def _build(rule: Rule, signature: tuple[Any, ...], dtype: np.dtype) -> tuple[Program, Any]:
    program = trace(rule, signature, SYNTAX)
    name = f"rule_{rule.__name__.strip('_')}"
    return program, cupy.RawKernel(rule_source(name, program, dtype), name)


@cache
def _gather(dtypes: tuple[np.dtype, ...]) -> Any:
    return cupy.RawKernel(gather_source(dtypes), "gather")


@cache
def _processors(device: int) -> int:
    return cupy.cuda.Device(device).attributes["MultiProcessorCount"]


class CudaKernel:
    """A rule, callable on CuPy operands."""

    def __init__(self, rule: Rule, space: Space) -> None:
        self.rule, self.n, self.dtype = rule, space.n, space.dtype
        processors = _processors(space.device.id)
        most = min(_MOST_BLOCKS, max(_FEWEST_BLOCKS, space.n // (16 * THREADS * processors)))
        self.blocks = min(-(-space.n // THREADS), most * processors)
        self._plans: dict[tuple[Any, ...], Any] = {}

    def _plan(self, operands: tuple[Any, ...]) -> Any:
        """The kernel for operands of these kinds, with what each launch of it needs."""
        program, kernel = _build(self.rule, tuple(map(describe, operands)), self.dtype)
        passed: list[tuple[int, Any]] = []  # each operand's place, and what converts it
        for k, (value, operand) in enumerate(zip(operands, program.operands, strict=True)):
            if operand.kind == "number":
                passed.append((k, self.dtype.type))
            elif operand.kind != "flag":
                strided = operand.kind != "uniform" and not value.flags.c_contiguous
                if strided and f"a{k}[i]" in program.stores:
                    raise ValueError(f"{self.rule.__name__} cannot update a strided array.")
                passed.append((k, cupy.ascontiguousarray if strided else None))
        dtypes = [np.dtype(bool) if mask else self.dtype for mask in program.outputs]
        count = len(program.accumulators)
        return program, kernel, passed, dtypes, count, count and cupy.zeros(1 + count * self.blocks)

    def __call__(self, *operands: Any) -> tuple[Any, ...]:
        n, ndarray = self.n, cupy.ndarray
        # On short vectors this method costs more than the kernel, so kinds are told by type alone.
        kinds = tuple(
            [
                (v.dtype, v.shape, v.strides) if kind is ndarray else v if kind is bool else kind
                for v, kind in zip(operands, map(type, operands), strict=True)
            ]
        )
        plan = self._plans.get(kinds) or self._plans.setdefault(kinds, self._plan(operands))
        program, kernel, passed, dtypes, count, scratch = plan
        outputs = [ndarray(n, dtype) for dtype in dtypes]
        arguments = [convert(operands[k]) if convert else operands[k] for k, convert in passed]
        totals = ndarray(count, self.dtype) if count else None
        sums = (scratch, totals) if count else ()
        kernel((self.blocks,), (THREADS,), (n, *arguments, *outputs, *sums))
        return program.unpack(outputs, totals)


class CuPySpace(Space):
    def __init__(self, x: Array) -> None:
        super().__init__(x)
        self._kernels: dict[Rule, CudaKernel] = {}
        self._inner_product = self.compile(inner_product)

    def active(self) -> AbstractContextManager[Any]:
        return cupy.cuda.Device(self.device.id)

    def for_any_thread(self, function: Callable[[Array], Any]) -> Callable[[Array], Any]:
        stream = cupy.cuda.get_current_stream(self.device.id)

        def call(x: Array) -> Any:
            with self.active():
                before = cupy.cuda.get_current_stream()
                stream.use()  # leaving `with stream` would forget a stream that `use` had set
                try:
                    return function(x)
                finally:
                    before.use()

        return call

    def holds(self, value: Any, shape: tuple[int, ...] | None = None) -> bool:
        return (
            type(value) is cupy.ndarray
            and value.dtype == self.dtype
            and value.shape == ((self.n,) if shape is None else shape)
            and (shape == () or value.flags.c_contiguous)
        )

    def contiguous(self, a: Array) -> Array:
        return cupy.ascontiguousarray(a)

    def to_host(self, a: Array) -> np.ndarray:
        return a.get()  # type: ignore[attr-defined]

    def _fetch(self, scalars: list[Array]) -> list[float]:
        together = cupy.ndarray(len(scalars), np.float64)
        _gather(tuple([s.dtype for s in scalars]))((1,), (1,), (together, *scalars))
        return self.to_host(together).tolist()

    def _free_bytes(self) -> int:
        return self.device.mem_info[0] + cupy.get_default_memory_pool().free_bytes()

    def compile(self, rule: Rule) -> Callable[..., Any]:
        if rule not in self._kernels:
            self._kernels[rule] = CudaKernel(rule, self)
        return self._kernels[rule]

    def copy(self, a: Array) -> Array:
        return a.copy()  # type: ignore[attr-defined]

    def minimum(self, a: Array, b: Operand) -> Array:
        return cupy.minimum(a, b)

    def maximum(self, a: Array, b: Operand) -> Array:
        return cupy.maximum(a, b)

    def dot(self, a: Array, b: Array) -> Scalar:
        # CuPy's own product of two vectors fills a temporary, then sums it.
        if a.shape == b.shape == (self.n,) and a.flags.c_contiguous and b.flags.c_contiguous:  # type: ignore[attr-defined]
            return self._inner_product(a, b)[0]
        return a @ b
