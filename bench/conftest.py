import sys
from pathlib import Path

import pytest
import torch

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # the catalog of ops and the oracle


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu")
    parser.addoption(
        "--scope",
        default="standard",
        choices=["quick", "main", "standard", "full"],
        help="quick only shows that the benchmark works; main has five ops; full takes hours",
    )


@pytest.fixture
def device(request):
    return torch.device(request.config.getoption("--device"))


@pytest.fixture
def timed(benchmark, device, request):
    """Times `f`, to the end of its work on the device, and files the result under `row`."""
    from timing import calibrated

    def run(f, **row):
        benchmark.extra_info.update(row)
        batch, calls, rounds = calibrated(f, device, request.config.getoption("--scope") == "quick")
        benchmark.extra_info["calls"] = calls
        benchmark.pedantic(batch, rounds=rounds)

    return run


def pytest_benchmark_update_machine_info(config, machine_info):
    device = config.getoption("--device")
    machine_info["liefm"] = {
        "device": f"{device} ({torch.cuda.get_device_name(device)})" if device != "cpu" else device,
        "threads": torch.get_num_threads(),
        "torch": str(torch.__version__),
    }
