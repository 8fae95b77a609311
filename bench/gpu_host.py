"""The host's side of a GPU op, with no GPU: Triton compiles for sm_90, and a stand-in takes the launch.

python bench/gpu_host.py           microseconds a call, up to the launch
python bench/gpu_host.py --count   what compiles as the batch size changes, as JSON
"""

import json
import sys
import timeit

import torch
import triton
from torch.utils.dlpack import DLDeviceType
from triton.backends.compiler import GPUTarget

from liefm import at, so2, so3
from liefm.kernels import _native, backend, private

LAUNCHES = []


class Driver:
    """What Triton asks of CUDA."""

    loaded = 0

    def __init__(self, launch):
        self.utils, self.launcher_cls = self, lambda source, metadata: launch

    def load_binary(self, name, binary, shared, device):
        self.loaded += 1
        return object(), self.loaded, 0, 0, 1024

    def get_device_properties(self, device):
        return {"max_shared_mem": 227 * 1024}

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 7

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)


def note(*given):
    """Leaves out the three hooks for profilers, which stand after the grid, stream and binary."""
    kept = (*given[:6], *given[9:])
    LAUNCHES.append([list(x.shape) if torch.is_tensor(x) else x for x in kept])


def count():
    triton.runtime.driver.set_active(driver := Driver(note))
    loaded, g = [], torch.eye(2).requires_grad_()
    for n in (48, 48, 1, 2, 16, 17, 4096, 100_003):
        v, index = torch.zeros(n + 1, 1, requires_grad=True), torch.zeros(n + 1, dtype=torch.long)
        so2.exp(v[:n]).backward(torch.zeros(n, 2, 2))
        so2.retract(g, at(v, index), 0.5).sum().backward()
        so2.chain(torch.zeros(n, 3, 2, 2), [-1, 0, 0])
        loaded.append(driver.loaded)
    each = len(LAUNCHES) // len(loaded)
    calls = {"first": LAUNCHES[:each], "second": LAUNCHES[each : 2 * each]}
    so2.exp(torch.zeros(9, 1)[1:])
    so2.exp(torch.zeros(8, 1).half())
    print(json.dumps(calls | {"loaded": loaded, "others": driver.loaded - loaded[-1]}))


def time():
    triton.runtime.driver.set_active(Driver(lambda *given: None))
    g, v, index = torch.zeros(64, 3, 3), torch.zeros(64, 3), torch.arange(64)
    one = g[0]
    for name, call in {
        "so3.exp": lambda: so3.exp(v),
        "so3.compose": lambda: so3.compose(g, g),
        "so3.act, broadcast": lambda: so3.act(one, v),
        "so3.retract": lambda: so3.retract(g, v, 0.5),
        "so3.log, indexed": lambda: so3.log(at(g, index)),
    }.items():
        call()
        print(f"{name}: {min(timeit.repeat(call, number=1000, repeat=20)) * 1e3:.2f}")


if __name__ == "__main__":
    # The CPU's allocator stands in for CUDA's, and `int()` says that device 0 is the current one.
    _native.connect_gpu(private.empty_strided_cpu, int, DLDeviceType.kDLCPU)
    with backend.use("triton"):
        count() if "--count" in sys.argv else time()
