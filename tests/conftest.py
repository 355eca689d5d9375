import contextlib
import os
import tempfile

import pytest

import kernelrig as kr

pytest_plugins = ["pytester"]


def pytest_configure(config):
    """Keep compiled code out of the user's cache. Workers of xdist inherit the folder."""
    if "KERNELRIG_CACHE" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="kernelrig-tests")
        config.add_cleanup(folder.cleanup)
        os.environ["KERNELRIG_CACHE"] = folder.name
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(scope="session")
def best():
    """The best device alone, for what does not depend on the back end."""
    return kr.device()


@pytest.fixture(scope="session")
def gpu():
    """A CUDA or HIP device."""
    for device in kr.devices():
        if device.info.backend != "opencl":
            return device
    return pytest.skip("needs a CUDA or HIP device")


@pytest.fixture(scope="session")
def cuda(gpu):
    return gpu if gpu.info.backend == "cuda" else pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def torch(gpu):
    module = pytest.importorskip("torch")
    return module if module.cuda.is_available() else pytest.skip("this torch has no GPU support")


@pytest.fixture
def capture(torch):
    """`with capture() as graph:` has torch capture a graph, which only this thread can invalidate.

    Once a test has used JAX, a thread of JAX's polls its streams every five seconds. In torch's
    default mode, that would invalidate any capture that is under way. So would destroying an
    earlier graph, as `as graph` does to the one that had the name: hence they are all kept.
    """
    graphs = []

    @contextlib.contextmanager
    def capturing():
        graphs.append(graph := torch.cuda.CUDAGraph())
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            yield graph

    return capturing
