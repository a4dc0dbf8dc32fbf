"""On stand-ins for several GPUs: work goes to the device that holds x0, on the caller's stream."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import array_api_strict as xp
import numpy as np
import pytest
from backends import BACKENDS, host
from cases import BOWL
from numpy.testing import assert_allclose

import minimize_ext
from minimize_ext._parts import arrays
from minimize_ext._parts.arrays import Space, space_of

STRICT = BACKENDS["strict"]


class Current(threading.local):
    """As in CUDA, each thread starts on device 0, with the default stream on every device."""

    def __init__(self):
        self.devices, self.streams = [0], {}

    @contextmanager
    def device(self, number):
        self.devices.append(number)
        yield
        self.devices.pop()

    def stream(self, device=None):
        device = self.devices[-1] if device is None else device
        return self.streams.setdefault(device, Stream(self, device))


class Stream:
    def __init__(self, current, device):
        self.current, self.device = current, device

    def use(self):
        assert self.device == self.current.devices[-1]
        self.current.streams[self.device] = self


@pytest.fixture
def cuda(monkeypatch):
    """Array-api-strict's second device acts as CuPy's GPU 1, where arrays need it to be current."""
    pytest.importorskip("cupy")
    from minimize_ext._parts.arrays import cupy_space

    current, array_type = Current(), type(STRICT.array(0))
    make = array_type._new

    def checked(values, /, device):
        assert device != STRICT.device or current.devices[-1] == 1, "made on the wrong GPU"
        return make(values, device=device)

    class StandInSpace(Space):
        active, for_any_thread = cupy_space.CuPySpace.active, cupy_space.CuPySpace.for_any_thread

    monkeypatch.setattr(array_type, "_new", staticmethod(checked))
    for name, value in {
        "id": 1,
        "__enter__": lambda _: current.devices.append(1),
        "__exit__": lambda *_: current.devices.pop() and None,
    }.items():
        monkeypatch.setattr(xp.Device, name, value, raising=False)
    runtime = SimpleNamespace(Device=current.device, get_current_stream=current.stream)
    monkeypatch.setattr(cupy_space, "cupy", SimpleNamespace(cuda=runtime))
    monkeypatch.setattr(cupy_space, "CuPySpace", StandInSpace)
    kinds = SimpleNamespace(is_cupy_array=lambda x: isinstance(x, array_type))
    monkeypatch.setattr(arrays, "array_api_compat", kinds)
    return current


def squares(x):
    return xp.sum((x - 1) ** 2, axis=-1)


BOX = [(-5, 5)] * 2
CALLS = {
    "minimize": lambda x, rows: minimize_ext.minimize(squares, x, bounds=BOX),
    "xp": lambda x, rows: minimize_ext.bfgs(squares, x, xp=xp),
    "resume": lambda x, rows: minimize_ext.bfgs(squares, x, resume=minimize_ext.bfgs(squares, x)),
    "batch": lambda x, rows: minimize_ext.minimize_batch(squares, rows, bounds=BOX),
    "multistart": lambda x, rows: minimize_ext.multistart(squares, BOX, 2, x0=x),
    "at once": lambda x, rows: minimize_ext.multistart(squares, BOX, 2, x0=x, vectorized=True),
    "gradient": lambda x, rows: minimize_ext.check_gradient(squares, x, lambda x: 2 * (x - 1)),
    "optimality": lambda x, rows: minimize_ext.check_optimality(squares, x).verdict,
    "uncertainty": lambda x, rows: minimize_ext.uncertainty(
        squares, minimize_ext.bfgs(squares, x, bounds=BOX)
    ).interval(0),
}


@pytest.mark.parametrize("name", CALLS)
def test_every_array_is_made_on_the_device_of_x0(name, cuda):
    with cuda.device(1):
        x, rows = STRICT.array([3, 2], "int64"), STRICT.array([[3, 2], [0, 4]])
    assert CALLS[name](x, rows)
    assert cuda.devices == [0]


@pytest.mark.parametrize("kind", ["threads", "this thread"])
def test_workers_get_the_device_and_the_stream_and_give_them_back(kind, cuda):
    seen, stream = set(), Stream(cuda, 1)
    with cuda.device(1):
        x = STRICT.array([3, 2])
        stream.use()

    def fun(x):
        seen.add((cuda.devices[-1], cuda.stream()))
        return squares(x)

    with ThreadPoolExecutor(1) as pool:
        workers = pool if kind == "threads" else map
        minimize_ext.bfgs(fun, x, workers=workers)
        minimize_ext.multistart(fun, BOX, 2, x0=x, workers=workers)
        assert pool.submit(lambda: (cuda.devices, cuda.stream(1) is stream)).result() == (
            [0],
            False,
        )
    assert seen == {(1, stream)}
    assert cuda.stream(1) is stream


def test_another_process_is_sent_no_stream(cuda):
    def by_pickle(function, points):
        return map(pickle.loads(pickle.dumps(function)), points)

    with cuda.device(1):
        x = STRICT.array([3, 2])
    assert_allclose(host(minimize_ext.bfgs(squares, x, workers=by_pickle).x), 1, atol=1e-6)


@pytest.fixture
def torch_cuda(monkeypatch):
    """CPU tensors act as if on a GPU, whose calls of `torch.cuda` must name their device."""
    torch = pytest.importorskip("torch")
    from minimize_ext._parts.arrays import cuda_tensor_space

    current, own = Current(), torch.device("cpu")

    @contextmanager
    def on_stream(stream):
        before = current.stream()
        stream.use()
        yield
        before.use()

    runtime = SimpleNamespace(
        device=lambda device: current.device({own: 1}[device]),
        current_stream=lambda device: current.stream({own: 1}[device]),
        stream=on_stream,
        mem_get_info={own: (2**27, 2**36)}.get,
        memory_reserved={own: 3 * 2**27}.get,
        memory_allocated={own: 2**28}.get,
    )
    monkeypatch.setattr(cuda_tensor_space, "torch", SimpleNamespace(cuda=runtime))
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    return current


def test_the_memory_guard_asks_a_tensors_own_gpu(torch_cuda):
    x = BACKENDS["torch"].array(np.zeros(10_000))
    space_of(x).require(2**25, "What is free or cached", "")
    with pytest.raises(MemoryError, match=r"0\.2 GiB of memory is free"):
        minimize_ext.bfgs(pytest.fail, x)


def test_threads_get_a_tensors_device_and_stream(torch_cuda):
    seen = set()

    def fun(x):
        seen.add((torch_cuda.devices[-1], torch_cuda.stream()))
        return BOWL.fun(x)

    with torch_cuda.device(1), ThreadPoolExecutor(1) as pool:
        minimize_ext.bfgs(fun, BACKENDS["torch"].array(BOWL.x0), workers=pool, maxiter=2)
    assert seen == {(1, torch_cuda.stream(1))}
