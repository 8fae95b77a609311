#!/usr/bin/env bash
# Fits, samples, scores and fuses with the liefm in the given virtual environment, outside any checkout.
set -euo pipefail
env=$(cd "$1" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export LIEFM_CACHE=$work/cache

printf 'lat,lon\n10,20\n12,25\n-40,100\n-42,103\n' > places.csv
"$env/bin/liefm" info
"$env/bin/liefm" fit places.csv --space sphere -o model.safetensors --steps 50
"$env/bin/liefm" sample model.safetensors -n 100 -o samples.csv --plot samples.png
"$env/bin/liefm" score model.safetensors samples.csv --steps 4
# A kernel that fails to compile only warns, so here that is an error.
"$env/bin/python" -W error::RuntimeWarning -c '
import liefm, torch
liefm.load("model.safetensors").sample(1)
turned = liefm.fuse((3,), (3,))(lambda v, x: liefm.so3.exp(v) @ x)
assert torch.equal(turned.jacobians(torch.zeros(3), torch.ones(3), argnums=1)[1], torch.eye(3))'
ls cache/kernels/*.so
ls "$env"/lib/*/site-packages/liefm/py.typed
