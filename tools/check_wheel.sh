#!/usr/bin/env bash
# Builds an sdist, a wheel from that, and runs the main job on the wheel outside the checkout.
# The wheel is left in dist/.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -rf "$root/dist"
"$root/.venv/bin/python" -m build --outdir "$root/dist" "$root" > "$work/build.log" 2>&1 || { cat "$work/build.log"; exit 1; }

cd "$work"
"$root/.venv/bin/python" -m venv env
env/bin/pip install --quiet --no-compile torch==2.13.0 "$root"/dist/*.whl
printf 'lat,lon\n10,20\n12,25\n-40,100\n-42,103\n' > places.csv
env/bin/liefm info
env/bin/liefm fit places.csv --space sphere -o model.safetensors --steps 50
env/bin/liefm sample model.safetensors -n 100 -o samples.csv --plot samples.png
env/bin/liefm score model.safetensors samples.csv --steps 4
LIEFM_CACHE=$work/cache env/bin/python -W error::RuntimeWarning -c '
import liefm, torch
turned = liefm.fuse((3,), (3,))(lambda v, x: liefm.so3.exp(v) @ x)
assert torch.equal(turned.jacobians(torch.zeros(3), torch.ones(3), argnums=1)[1], torch.eye(3))'
ls cache/kernels/*.so
ls env/lib/*/site-packages/liefm/py.typed
