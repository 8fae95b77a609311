"""Each library's way to compute an op, from the same matrices to the same matrices."""

import importlib.util
from functools import cache

import by_entry
import by_hand
import torch


def _from_exp_and_log(family, exp, log):
    """A user of these libraries composes the rest with `@`."""
    inverse = (lambda g: g.mT) if family == "so3" else by_hand.FAMILIES[family].inverse

    def retract(g, v, h):
        return g @ exp(h.unsqueeze(-1) * v)

    def difference(g0, g1):
        return log(inverse(g0) @ g1)

    def interpolate(g0, g1, t):
        d = difference(g0, g1)
        return retract(g0, d, t), d

    return {f"{family}.{f.__name__}": f for f in (retract, difference, interpolate)} | {
        f"{family}.exp": exp,
        f"{family}.log": log,
    }


def _roma():
    import roma

    def to_xyzw(g):
        return roma.rotmat_to_unitquat(g)

    def from_xyzw(q):
        return roma.unitquat_to_rotmat(roma.quat_normalize(q))

    return _from_exp_and_log("so3", roma.rotvec_to_rotmat, roma.rotmat_to_rotvec) | {
        "so3.distance": roma.rotmat_geodesic_distance,
        "so3.normalize": roma.special_procrustes,
        "so3.from_xyzw": from_xyzw,
        "so3.to_xyzw": to_xyzw,
        "so3.from_wxyz": lambda q: from_xyzw(roma.quat_wxyz_to_xyzw(q)),
        "so3.to_wxyz": lambda g: roma.quat_xyzw_to_wxyz(to_xyzw(g)),
        "so3.from_6d": lambda x: roma.special_gramschmidt(x.unflatten(-1, (2, 3)).mT).mT,
    }


def _kornia():
    from kornia.geometry import conversions
    from kornia.geometry.liegroup import Se3

    return {
        "so3.exp": conversions.axis_angle_to_rotation_matrix,
        "so3.log": conversions.rotation_matrix_to_axis_angle,
        "so3.from_wxyz": conversions.quaternion_to_rotation_matrix,
        "so3.to_wxyz": conversions.rotation_matrix_to_quaternion,
        "se3.exp": lambda v: Se3.exp(v).matrix(),
        "se3.log": lambda g: Se3.from_matrix(g).log(),
    }


def _pypose():
    import pypose as pp

    return {
        "so3.exp": lambda v: pp.so3(v).Exp().matrix(),
        "so3.log": lambda g: pp.mat2SO3(g, check=False).Log().tensor(),
    } | _from_exp_and_log(
        "se3",
        lambda v: pp.se3(v).Exp().matrix(),
        lambda g: pp.mat2SE3(g, check=False).Log().tensor(),
    )


def _jaxlie():
    import jaxlie

    def ops(family, group):
        def retract(g, v, h):
            return g @ group.exp(h[..., None] * v).as_matrix()

        def difference(g0, g1):
            return (group.from_matrix(g0).inverse() @ group.from_matrix(g1)).log()

        def interpolate(g0, g1, t):
            d = difference(g0, g1)
            return retract(g0, d, t), d

        return {f"{family}.{f.__name__}": f for f in (retract, difference, interpolate)} | {
            f"{family}.exp": lambda v: group.exp(v).as_matrix(),
            f"{family}.log": lambda g: group.from_matrix(g).log(),
        }

    table = {"so3.to_wxyz": lambda g: jaxlie.SO3.from_matrix(g).wxyz}
    table["so3.from_wxyz"] = lambda q: jaxlie.SO3(q).normalize().as_matrix()
    for family in ("so2", "so3", "se2", "se3"):
        table |= ops(family, getattr(jaxlie, family.upper()))
    return table


def _scipy():
    from scipy.spatial.transform import Rotation

    return {
        "so3.exp": lambda v: Rotation.from_rotvec(v).as_matrix(),
        "so3.log": lambda g: Rotation.from_matrix(g).as_rotvec(),
        "so3.from_xyzw": lambda q: Rotation.from_quat(q).as_matrix(),
    }


def _torch():
    def exp(family):
        return lambda v: torch.linalg.matrix_exp(by_hand.FAMILIES[family].hat(v))

    table = {f"{family}.exp": exp(family) for family in ("so3", "sl2", "se3")}
    table |= {f"{family}.compose": torch.matmul for family in ("so2", "so3", "sl2", "se2", "se3")}
    return table | {
        f"{f}.act": lambda g, x: (g @ x.unsqueeze(-1)).squeeze(-1)
        for f in ("so2", "so3", "sl2", "sphere")
    }


def _by_hand():
    from liefm.formulas.catalog import FORMULAS

    table = {}
    for name in FORMULAS:
        family, op = name.split(".")
        # These families' exp and log, and what is built on them, are the libraries' to compute.
        covered = family in ("so3", "se3") and op in (
            "retract",
            "difference",
            "interpolate",
            "distance",
        )
        if hasattr(by_hand.FAMILIES.get(family), op) and not covered and name != "so3.normalize":
            table[name] = getattr(by_hand.FAMILIES[family], op)
    return table


def _by_entry():
    """Written for `torch.compile`, which makes each of them one loop."""
    e, matrix, vector = by_entry, by_hand.matrix, by_hand.vector

    def retract(g, v, h):
        return matrix(*e.times(e.rows(g), e.exp(e.scaled(h, e.entries(v)))))

    def difference(g0, g1):
        return vector(*e.difference(e.rows(g0), e.rows(g1)))

    def pose_exp(v):
        zero = torch.zeros_like(v[..., 0])
        return matrix(*e.top_rows(*e.pose_exp(v)), [zero, zero, zero, zero + 1])

    return {
        "so3.exp": lambda v: matrix(*e.exp(e.entries(v))),
        "so3.log": lambda g: vector(*e.log(e.rows(g))),
        "so3.compose": lambda g, h: matrix(*e.times(e.rows(g), e.rows(h))),
        "so3.retract": retract,
        "so3.difference": difference,
        "so3.interpolate": lambda g0, g1, t: (retract(g0, d := difference(g0, g1), t), d),
        "se3.exp": pose_exp,
        "se3.log": lambda g: e.pose_log(e.pose(g)),
    }


_TABLES = {"roma": _roma, "kornia": _kornia, "pypose": _pypose, "jaxlie": _jaxlie, "scipy": _scipy}
_TABLES |= {"torch": _torch, "by_hand": _by_hand, "by_entry": _by_entry}
COMPILED = ("roma", "kornia", "pypose", "by_hand", "by_entry")


@cache
def table(library):
    return _TABLES[library]() if importlib.util.find_spec(library) else {}


def available(name):
    """(library, compiled) for each installed way to compute an op."""
    libraries = [library for library in _TABLES if name in table(library)]
    return [(library, False) for library in libraries] + [
        (x, True) for x in libraries if x in COMPILED
    ]
