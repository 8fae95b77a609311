import importlib
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

CUDA = torch.cuda.is_available()
if not CUDA:
    os.environ["TRITON_INTERPRET"] = "1"
# Kernels that the tests compile stay out of the user's own cache.
os.environ.setdefault("LIEFM_CACHE", str(Path(__file__).parents[1] / "build" / "cache"))
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def _device_for(name):
    from liefm.kernels import backend

    if name in ("triton", "cuda"):
        pytest.importorskip("triton")
        if (name == "cuda") != CUDA:
            pytest.skip("Triton runs on a GPU if there is one, and in its interpreter if not")
        if os.environ.get("TRITON_INTERPRET"):
            importlib.import_module("interpreter").hasten()
    elif name != "torch" and name not in backend.instruction_sets():
        pytest.skip(f"this processor has no {name}")
    with backend.use(backend.current() if name == "cuda" else name):
        yield torch.device("cuda" if name == "cuda" else "cpu")


@pytest.fixture(params=["avx512", "avx2", "baseline", "torch", "triton", "cuda"])
def device(request):
    """Runs a test on every back end."""
    yield from _device_for(request.param)


@pytest.fixture(params=["triton", "cuda"])
def gpu(request):
    """Runs a test on the Triton kernels."""
    yield from _device_for(request.param)


@pytest.fixture(params=[torch.float32, torch.float64], ids=["f32", "f64"])
def dtype(request):
    return request.param


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)
