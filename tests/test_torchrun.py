"""Two processes train one flow, each on its own share of a loader."""

import os
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

JOB = """
import os, torch, liefm
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
rank = int(os.environ["RANK"])
torch.manual_seed(0)
labels = (torch.arange(512) % 2).float()[:, None]  # so each process sees one label alone
data = TensorDataset(40 + 6 * labels + torch.randn(512, 1), labels)
loader = DataLoader(data, 64, sampler=DistributedSampler(data, 2, rank, shuffle=False))

def new():
    model = liefm.MLP(1, 32, 3, context=2)
    return liefm.Flow(liefm.Euclidean(1), model=model, encoder=torch.nn.Linear(1, 2))

torch.manual_seed(rank)
flow = new()
history = liefm.fit(
    flow, loader, 300, learning_rate=0.01, context_dropout=0.1,
    callback=lambda history: rank == 1 and len(history.losses) == 250,
)
own = torch.nn.parallel.DistributedDataParallel(new().adapt(*data.tensors))
for batch in loader:
    own(*batch, context_dropout=0.1).backward()
gradients = [weight.grad for weight in own.parameters()]
x = flow.sample(500, seed=0, context=labels[:2])
torch.save((flow.state_dict(), gradients, len(history.losses), x), str(rank))
"""


def test_a_loader_an_encoder_and_a_callback_under_torchrun(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *options, "job.py"],
        check=True,
        cwd=tmp_path,
        timeout=300,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    first, second = (torch.load(tmp_path / rank) for rank in "01")
    assert_close(first, second, rtol=0, atol=0)
    assert first[2] == 250
    assert first[3].mean((1, 2)).tolist() == pytest.approx([40, 46], abs=0.5)
