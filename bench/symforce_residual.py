"""Times the pose residual and its two Jacobians against SymForce's generated C++, on one thread.

python bench/symforce_residual.py [ELEMENTS]

It needs `pip install symforce`, g++, and Eigen in /usr/include/eigen3 or $EIGEN. SymForce's code is
called in a C++ loop that writes to memory mapped beforehand, and is built with -ffast-math.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import symforce
import torch

import liefm
from liefm import se3

symforce.set_epsilon_to_symbol()

import symforce.symbolic as sf  # noqa: E402
from symforce import codegen  # noqa: E402
from symforce.jacobian_helpers import tangent_jacobians  # noqa: E402

LOOP = """
#include "residual.h"
#include <limits>

template <typename T> void loop(long n, T** p) {
  using Pose = Eigen::Matrix<T, 7, 1>;
  using Error = Eigen::Matrix<T, 6, 1>;
  using Jacobian = Eigen::Matrix<T, 6, 6>;
  for (long k = 0; k < n; ++k) {
    Error r;
    Jacobian a, b;
    sym::Residual<T>(Pose(p[0] + 7 * k), Pose(p[1] + 7 * k), Pose(p[2] + 7 * k),
                     10 * std::numeric_limits<T>::epsilon(), &r, &a, &b);
    Error::Map(p[3] + 6 * k) = r;
    Jacobian::Map(p[4] + 36 * k) = a;
    Jacobian::Map(p[5] + 36 * k) = b;
  }
}
extern "C" void float32(long n, float** p) { loop(n, p); }
extern "C" void float64(long n, double** p) { loop(n, p); }
"""
# SymForce puts the rotation first, in a pose and in its tangent.
SWAP = [3, 4, 5, 0, 1, 2]


def on_se3(Z, Ti, Tj, epsilon):
    """In closed form, which is far shorter than what SymForce derives from its own SE(3) class."""
    relative = Ti.between(Tj)
    error = Z.between(relative)
    w = sf.V3(error.R.to_tangent(epsilon))
    square = w.squared_norm() + epsilon
    cot = sf.Abs(error.R.q.w) / sf.sqrt(error.R.q.xyz.squared_norm() + epsilon)
    c = 1 / square - cot / (2 * sf.sqrt(square))
    d = ((1 + cot**2) / 4 - c - 1 / square) / square
    W = sf.Rot3.hat(w.to_flat_list())
    A = sf.M33.eye() + W / 2 + c * W * W
    u = A.T * error.t
    U = sf.Rot3.hat(u.to_flat_list())
    B = U / 2 + c * (W * U + U * W) + d * w.dot(u) * W * W
    back = relative.R.to_rotation_matrix().T
    C = -A * back
    D = -B * back - C * sf.Rot3.hat(relative.t.to_flat_list())
    by_i, by_j = (sf.M.block_matrix([[a, sf.M33.zero()], [b, a]]) for a, b in ((C, D), (A, B)))
    return w.col_join(u), by_i, by_j


def on_product(Z, Ti, Tj, epsilon):
    """SymForce's own residual, which treats rotation and translation apart."""
    r = sf.V6(Z.local_coordinates(Ti.between(Tj), epsilon))
    return r, *tangent_jacobians(r, [Ti, Tj], epsilon)


def built(formula, folder):
    def residual(z: sf.V7, i: sf.V7, j: sf.V7, epsilon: sf.Scalar) -> tuple[sf.V6, sf.M66, sf.M66]:
        return formula(*(sf.Pose3.from_storage(x.to_flat_list()) for x in (z, i, j)), epsilon)

    config = codegen.CppConfig()
    generator = codegen.Codegen.function(residual, config, output_names=["r", "a", "b"])
    generator.generate_function(folder, skip_directory_nesting=True)
    (folder / "loop.cpp").write_text(LOOP)
    eigen = os.environ.get("EIGEN", "/usr/include/eigen3")
    flags = ["-std=c++17", "-O3", "-march=native", "-ffast-math", "-DNDEBUG", "-fPIC", f"-I{eigen}"]
    # Linked apart, as -ffast-math there would change this whole process's arithmetic.
    subprocess.run(["g++", *flags, "-c", "loop.cpp"], cwd=folder, check=True)
    subprocess.run(["g++", "-shared", "loop.o", "-o", "loop.so"], cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "loop.so"))


def in_symforce(library, poses):
    n, like = len(poses[0]), poses[0]
    tensors = [x.roll(4, -1) for x in poses]
    tensors += [like.new_zeros(n, *shape) for shape in ((6,), (6, 6), (6, 6))]
    pointers = (ctypes.c_void_p * 6)(*(x.data_ptr() for x in tensors))
    function = getattr(library, str(like.dtype).removeprefix("torch."))

    def call():
        function(ctypes.c_long(n), pointers)
        return tensors[3:]

    return call


def in_liefm(group, poses):
    @liefm.fuse(group, group, group)
    def residual(Z, Ti, Tj):
        return group.difference(Z, group.compose(group.inverse(Ti), Tj))

    return lambda: residual.jacobians(*poses, argnums=(1, 2))


def main(n=4096):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    quaternions = se3.quaternions("xyzw")
    with tempfile.TemporaryDirectory() as folder:
        same = built(on_se3, Path(folder) / "same")
        simpler = built(on_product, Path(folder) / "simpler")
    for dtype in (torch.float32, torch.float64):
        steps = 0.4 * torch.randn(3, n, 6, dtype=dtype)
        calls = {
            "liefm, matrices": in_liefm(se3, se3.exp(steps).unbind()),
            "liefm, quaternions": in_liefm(quaternions, quaternions.exp(steps).unbind()),
            "SymForce, the same residual": in_symforce(same, quaternions.exp(steps).unbind()),
            "SymForce, on SO(3) x R^3": in_symforce(simpler, quaternions.exp(steps).unbind()),
        }
        (r, jacobians), (theirs, *by) = (
            calls["liefm, matrices"](),
            calls["SymForce, the same residual"](),
        )
        for ours, other in zip(
            [r, *jacobians], [theirs, *(x.mT[..., SWAP] for x in by)], strict=True
        ):
            assert (ours - other[:, SWAP]).abs().quantile(0.99) < 1e-3
        for name, call in calls.items():
            call()
            seconds = sorted(timeit.repeat(call, number=5, repeat=31))[15] / 5
            print(f"{dtype}, {name}: {seconds / n * 1e9:.1f} ns an element")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
