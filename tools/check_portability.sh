#!/usr/bin/env bash
# Builds the kernels with Clang under AddressSanitizer and UBSan, and for AArch64, and checks both.
# On Debian it needs: clang libclang-rt-dev g++-aarch64-linux-gnu qemu-user
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD python=$PWD/.venv/bin/python work=$PWD/build/portability
mkdir -p "$work"

# Every kernel on the same inputs, natively and under qemu with NEON.
"$python" -m liefm.codegen.cpp "$work/generated" > /dev/null
flags=(-std=c++20 -O2 -fno-math-errno -ffp-contract=fast -Wall -Wextra -Werror -DLIEFM_ISA=baseline -DLIEFM_FLAGS='""' -Icsrc)
aarch64-linux-gnu-g++ "${flags[@]}" -static tools/run_kernel.cpp "$work"/generated/*.cpp -o "$work/aarch64" &

# Without inlining or optimisation, the instrumented bodies compile in a fraction of the time.
sanitize="-fsanitize=address,undefined -fno-sanitize-recover=all -shared-libasan -O0 -Dalways_inline=unused"
CXX=clang++ "$python" -m pip install --quiet --no-deps --no-build-isolation --upgrade --target "$work/site" . \
  -Cbuild-dir="$work/clang" -Ccmake.define.LIEFM_WERROR=ON -Ccmake.define.CMAKE_CXX_FLAGS_RELEASE="$sanitize"
wait $!
"$python" tools/compare_kernels.py qemu-aarch64 "$work/aarch64"

# -S leaves out the editable install, which would shadow the sanitized one.
cd "$work"
site=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
LD_PRELOAD="$(clang++ -print-file-name="libclang_rt.asan-$(uname -m).so") $(clang++ -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0 PYTHONPATH="$work/site:$site" \
  "$python" -S -m pytest -q "$root/tests/test_layouts.py" "$root/tests/test_hard_cases.py" \
  -k "not triton and not torch and not cuda and not forked and not hessian"
