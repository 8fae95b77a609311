"""Each function of `liefm.interop.roma` against RoMa's own, in float32, as times as fast.

python bench/stand_ins.py [SIZE ...]
"""

import sys

import roma
import torch
from timing import median_seconds

import liefm.interop.roma as ours
from liefm import so3


def calls(n):
    """(function names, arguments)."""
    r, q, v = so3.uniform(n), roma.random_unitquat(n), torch.randn(n, 3)
    m, cloud, steps = torch.randn(n, 3, 3), torch.randn(max(n, 8), 3), torch.rand(2)
    return [
        ("rotvec_to_rotmat rotvec_to_unitquat rotvec_inverse sinc inv_sinc", (v,)),
        ("rotmat_to_rotvec rotmat_to_unitquat rotmat_inverse rotmat_cosine_angle", (r,)),
        ("is_orthonormal_matrix is_rotation_matrix", (r, 1e-4)),
        ("unitquat_to_rotmat unitquat_to_rotvec quat_conjugation quat_inverse", (q,)),
        ("quat_normalize quat_xyzw_to_wxyz quat_wxyz_to_xyzw", (q,)),
        ("procrustes special_procrustes special_procrustes_naive", (m,)),
        ("special_procrustes_unitquat special_gramschmidt", (m,)),
        ("special_procrustes procrustes_naive", (torch.randn(min(n, 4096), 4, 4),)),
        ("symmatrixvec_to_unitquat", (torch.randn(n, 10),)),
        ("quat_product unitquat_geodesic_distance", (q, q.flip(0))),
        ("rotmat_geodesic_distance rotmat_geodesic_distance_naive", (r, r.flip(0))),
        ("rotvec_geodesic_distance", (v, v.flip(0))),
        ("quat_action", (q, v)),
        ("quat_composition", ([q, q],)),
        ("rotmat_composition", ([r, r],)),
        ("rotvec_composition", ([v, v],)),
        ("unitquat_slerp", (q, q.flip(0), steps)),
        ("rotmat_slerp", (r, r.flip(0), steps)),
        ("rotvec_slerp", (v, v.flip(0), steps)),
        ("euler_to_rotmat euler_to_rotvec euler_to_unitquat rotvec_to_euler", ("xyz", v)),
        ("rotmat_to_euler", ("xyz", r)),
        ("unitquat_to_euler", ("xyz", q)),
        ("random_rotmat random_rotvec random_unitquat identity_quat", (n,)),
        ("rigid_points_registration rigid_vectors_registration", (cloud, cloud.flip(0))),
        ("rigid_points_registration", tuple(torch.randn(2, max(n, 8), 5))),
    ]


def main(sizes):
    columns, cpu = [], torch.device("cpu")
    for n in sizes:
        columns.append(column := [])
        for names, arguments in calls(n):
            for name in names.split():
                functions = [getattr(module, name) for module in (roma, ours)]
                functions[1](*arguments)
                theirs, own = (median_seconds(lambda: f(*arguments), cpu) for f in functions)
                column.append((name, theirs / own))
    print(f"| function | {' | '.join(map(str, sizes))} |\n" + "|---" * (len(sizes) + 1) + "|")
    for row in zip(*columns, strict=True):
        print(f"| {row[0][0]} | {' | '.join(f'{ratio:.2f}' for _, ratio in row)} |")


if __name__ == "__main__":
    main([int(x) for x in sys.argv[1:]] or [1, 4096, 262_144])
