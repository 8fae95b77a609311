#!/usr/bin/env bash
# Installs liefm in a new environment, and runs the main job there.
#
# check_wheel.sh [TORCH_VERSION [SOURCE]]. SOURCE is anything that pip takes, such as a git URL. By
# default it is a wheel, which is built from an sdist and left in dist/.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
source=${2:-}
if [ -z "$source" ]; then
  rm -rf "$root/dist"
  "$root/.venv/bin/python" -m build --outdir "$root/dist" "$root" > "$work/build.log" 2>&1 || { cat "$work/build.log"; exit 1; }
  source=$(echo "$root"/dist/*.whl)
fi

"$root/.venv/bin/python" -m venv "$work/env"
"$work/env/bin/pip" install --quiet --no-compile "torch==${1:-2.13.0}" "$source"
"$root/tools/main_job.sh" "$work/env"
