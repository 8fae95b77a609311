"""The modules that stand in for RoMa and PyTorch3D: against RoMa itself, and against SciPy."""

import inspect
import math

import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import liefm.interop.pytorch3d as p3d
import liefm.interop.roma as ours
from liefm import se3, so3
from liefm.kernels import backend

WIDE = {"dtype": torch.float64}


@pytest.fixture
def roma():
    return pytest.importorskip("roma")


@pytest.fixture(autouse=True)
def _no_compiler(request):
    """The PyTorch path runs the same programs as the kernels, which would each need compiling."""
    with backend.use(backend.current() if "kernels" in request.node.name else "torch"):
        yield


def normal(*shape):
    return torch.randn(2, 3, *shape, **WIDE)


def quat():
    return torch.nn.functional.normalize(normal(4), dim=-1)


def rotmat():
    """Not quite rotations, as a network predicts them."""
    return so3.uniform((2, 3), **WIDE) + 0.1 * normal(3, 3)


def steps():
    return torch.tensor([[0, 0.3], [1, 1.4]], **WIDE)


def clouds(n, *more):
    return normal(7, n), normal(7, n), normal(7).abs(), *more


# Each function's arguments, once for each way to call it.
CALLS = {
    "euler_to_rotmat": lambda: [
        ("xyz", normal(3)),
        ("XX", normal(2), True),
        ("z", [0.3], False, torch.float64),
    ],
    "euler_to_rotvec": lambda: [("ZYZ", normal(3).unbind(-1)), ("xyzx", normal(4))],
    "euler_to_unitquat": lambda: [("YXZ", 4 * normal(3)), ("xy", (normal(), normal()), True)],
    "identity_quat": lambda: [(), (3,), ((2, 1), torch.float64)],
    "inv_sinc": lambda: [(normal(),)],
    "is_orthonormal_matrix": lambda: [(rotmat(), 5), (rotmat(),), (-torch.eye(4),)],
    "is_rotation_matrix": lambda: [
        (-torch.eye(3),),
        (-torch.eye(4),),
        (torch.eye(3),),
        (rotmat(),),
    ],
    "procrustes": lambda: [(normal(3, 3),), (normal(4, 4), True, 0.1, 0.3, True), (normal(2, 2),)],
    "procrustes_naive": lambda: [(normal(3, 3),), (normal(3, 3), True, True)],
    "quat_action": lambda: [(normal(4), normal(3)), (normal(4), normal(3), True)],
    "quat_composition": lambda: [([normal(4), normal(4), normal(4)], True)],
    "quat_conjugation": lambda: [(normal(4),)],
    "quat_inverse": lambda: [(normal(4),)],
    "quat_normalize": lambda: [(normal(4),)],
    "quat_product": lambda: [(normal(4), normal(4)[0, 0])],
    "quat_wxyz_to_xyzw": lambda: [(normal(4),)],
    "quat_xyzw_to_wxyz": lambda: [(normal(4),)],
    "random_rotmat": lambda: [(), (5, torch.float64)],
    "random_rotvec": lambda: [((2, 3), torch.float64)],
    "random_unitquat": lambda: [(20,)],
    "rigid_points_registration": lambda: [
        clouds(3)[:2],
        clouds(3, True),
        clouds(2),
        clouds(5, True),
    ],
    "rigid_points_registration_unitquat": lambda: [clouds(3, True)],
    "rigid_vectors_registration": lambda: [clouds(3), clouds(2, True), clouds(4, True)],
    "rigid_vectors_registration_unitquat": lambda: [clouds(3, True)],
    "rotmat_composition": lambda: [([rotmat(), rotmat()], True), ([normal(2, 2), normal(2, 2)],)],
    "rotmat_cosine_angle": lambda: [(rotmat(),)],
    "rotmat_geodesic_distance": lambda: [
        (rotmat(), rotmat(), 0.9),
        (normal(2, 2), normal(2, 2), 0.9),
    ],
    "rotmat_geodesic_distance_naive": lambda: [(0.7 * rotmat(), rotmat())],
    "rotmat_inverse": lambda: [(rotmat(),)],
    "rotmat_slerp": lambda: [(rotmat(), rotmat(), steps())],
    "rotmat_to_euler": lambda: [("zxz", rotmat(), True, True)],
    "rotmat_to_rotvec": lambda: [(rotmat(),), (torch.diag(torch.tensor([1, -1, -1])).float(),)],
    "rotmat_to_unitquat": lambda: [
        (rotmat(),),
        (torch.tensor([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]),),
    ],
    "rotvec_composition": lambda: [([normal(3), normal(3)], True)],
    "rotvec_geodesic_distance": lambda: [(normal(3), normal(3))],
    "rotvec_inverse": lambda: [(normal(3),)],
    "rotvec_slerp": lambda: [(normal(3), normal(3), steps())],
    "rotvec_to_euler": lambda: [("XYZ", normal(3))],
    "rotvec_to_rotmat": lambda: [(normal(3),)],
    "rotvec_to_unitquat": lambda: [(3 * normal(3),)],
    "sinc": lambda: [(3 * normal(),)],
    "special_gramschmidt": lambda: [(normal(3, 3),), (torch.zeros(3, 2), 1e-5)],
    "special_procrustes": lambda: [(normal(3, 3), 0.2, 0.5), (normal(3, 3), 0, 1e-5, True)],
    "special_procrustes_naive": lambda: [(normal(4, 4),)],
    "special_procrustes_unitquat": lambda: [(normal(3, 3), 0.3)],
    "symmatrix_to_projective_point": lambda: [(normal(4, 4), 0.4), (normal(4, 4), 0, "eigh")],
    "symmatrixvec_to_unitquat": lambda: [(normal(10),)],
    "unitquat_geodesic_distance": lambda: [(quat(), quat())],
    "unitquat_slerp": lambda: [(quat(), quat(), steps()), (quat(), quat(), steps()[0, 1], False)],
    "unitquat_slerp_fast": lambda: [(quat(), quat(), steps())],
    "unitquat_to_euler": lambda: [
        ("yxz", normal(4)),
        ("zyz", torch.tensor([0, 1e-9, 0.6, 0.8]).double()),
    ],
    "unitquat_to_rotmat": lambda: [(normal(4),)],
    "unitquat_to_rotvec": lambda: [(normal(4),), (normal(4), False)],
}
EITHER_SIGN = ("symmatrix", "registration_unitquat", "procrustes_unitquat")


def test_every_function_of_roma_is_there_with_its_parameters(roma):
    def parameters(f):
        return [(p.name, p.default) for p in inspect.signature(f).parameters.values()]

    theirs = {
        n: f for n, f in vars(roma).items() if inspect.isfunction(f) and "roma" in f.__module__
    }
    assert set(theirs) == set(ours.__all__) == set(CALLS)
    for name, f in theirs.items():
        assert parameters(getattr(ours, name)) == parameters(f), name


def results_and_gradients(module, name, arguments):
    tracked = [
        x.clone().requires_grad_() if torch.is_tensor(x) and x.numel() > 9 else x for x in arguments
    ]
    inputs = [x for x in tracked if torch.is_tensor(x) and x.requires_grad]
    torch.manual_seed(1)
    # Off the unit sphere, an interpolation is not defined.
    given = [
        x / x.norm(dim=-1, keepdim=True) if "unitquat_slerp" in name and i < 2 else x
        for i, x in enumerate(tracked)
    ]
    results = getattr(module, name)(*given)
    results = [*results] if isinstance(results, tuple) else [torch.as_tensor(results)]
    if any(part in name for part in EITHER_SIGN):
        results[0] = results[0] * results[0][..., -1:].sign()
    total = sum(y.sin().sum() for y in results)
    return results, torch.autograd.grad(total, inputs) if total.requires_grad else ()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", CALLS)
def test_same_results_and_gradients_as_roma(roma, name):
    for arguments in CALLS[name]():
        got, want = (results_and_gradients(m, name, arguments) for m in (ours, roma))
        assert_close(got, want)


def test_roma_kernels(roma):
    arguments = quat(), False
    assert_close(*(results_and_gradients(m, "unitquat_to_rotvec", arguments) for m in (ours, roma)))


def test_procrustes_where_it_is_degenerate_and_under_transforms():
    for m in (
        torch.zeros(3, 3),
        torch.diag(torch.tensor([1.0, 0, 0])),
        torch.eye(4),
        1e30 * torch.eye(3),
    ):
        tangent = torch.func.jvp(
            lambda m: ours.special_procrustes(m, 0.1), (m,), (torch.randn_like(m),)
        )[1]
        assert tangent.abs().max() < 10
    m = torch.randn(3, 3, **WIDE, requires_grad=True)
    assert gradcheck(ours.special_procrustes, m, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(ours.special_procrustes, m, fast_mode=True)
    with torch.autocast("cpu", torch.bfloat16):
        assert ours.special_procrustes(m.bfloat16()).dtype == torch.float32


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("rotvec_to_rotmat", (torch.zeros(2, 4),)),
        ("rotmat_to_unitquat", (torch.zeros(4, 4),)),
        ("procrustes", (torch.zeros(3, 4),)),
        ("procrustes", (torch.eye(3).long(),)),
        ("special_procrustes", (torch.eye(4), 0, 0, False, "horn")),
        ("quat_composition", ([torch.zeros(4)],)),
        ("euler_to_rotmat", ("xyz", torch.zeros(2))),
        ("euler_to_rotmat", ("xyw", torch.zeros(3))),
        ("unitquat_to_euler", ("xxy", torch.ones(4))),
        ("unitquat_slerp", (torch.ones(4), torch.ones(2, 4), torch.ones(1))),
        ("rigid_points_registration_unitquat", (torch.ones(5, 2), torch.ones(5, 2))),
    ],
)
def test_the_same_kind_of_error_as_roma(roma, name, arguments):
    with pytest.raises((AssertionError, ValueError)) as theirs:
        getattr(roma, name)(*arguments)
    with pytest.raises(theirs.type):
        getattr(ours, name)(*arguments)


def test_pytorch3d_conversions():
    a, b = Rotation.random(50, random_state=0), Rotation.random(50, random_state=1)

    def wxyz(r):
        return torch.from_numpy(r.as_quat(canonical=True)).roll(1, -1)

    m, v, x = (
        torch.from_numpy(a.as_matrix()),
        torch.from_numpy(a.as_rotvec()),
        torch.randn(50, 3, **WIDE),
    )
    angles = torch.from_numpy(a.as_euler("ZXY"))
    pairs = [
        (p3d.quaternion_to_matrix(3 * wxyz(a)), m),
        (p3d.matrix_to_quaternion(m), wxyz(a)),
        (p3d.euler_angles_to_matrix(angles, "ZXY"), m),
        (p3d.matrix_to_euler_angles(m, "ZXY"), angles),
        (p3d.standardize_quaternion(-wxyz(a)), wxyz(a)),
        (p3d.quaternion_multiply(wxyz(a), wxyz(b)), wxyz(a * b)),
        (
            p3d.quaternion_raw_multiply(-2 * wxyz(a), p3d.quaternion_invert(wxyz(a)))[:, 0],
            x[:, 0] * 0 - 2,
        ),
        (p3d.quaternion_apply(wxyz(a), x), torch.from_numpy(a.apply(x.numpy()))),
        (p3d.so3_exp_map(v), m),
        (p3d.so3_log_map(m), v),
        (p3d.axis_angle_to_quaternion(v), wxyz(a)),
        (p3d.quaternion_to_axis_angle(-0.1 * wxyz(a)), v),
        (p3d.rotation_6d_to_matrix(2 * p3d.matrix_to_rotation_6d(m)), m),
        (p3d.so3_rotation_angle(m, cos_bound=0.0), v.norm(dim=1)),
        (p3d.so3_relative_angle(m, m.flip(0), cos_angle=True), so3.distance(m, m.flip(0)).cos()),
        (p3d.se3_exp_map(torch.cat([x, v], 1)), se3.exp(torch.cat([x, v], 1)).mT),
        (p3d.se3_log_map(p3d.se3_exp_map(torch.cat([x, v], 1))), torch.cat([x, v], 1)),
    ]
    assert_close(*zip(*pairs, strict=True))
    assert so3.contains(torch.stack([p3d.random_rotation(), *p3d.random_rotations(3)])).all()
    assert_close(
        p3d.standardize_quaternion(q := p3d.random_quaternions(9)).norm(dim=1), q.norm(dim=1)
    )


def test_pytorch3d_at_the_edges():
    eye = torch.eye(3, **WIDE)[None].requires_grad_()
    edge = math.acos(1 - 1e-4)
    angle = p3d.so3_rotation_angle(eye)
    assert angle.item() == pytest.approx(edge - 1e-4 / math.sin(edge))
    assert torch.autograd.grad(angle, eye)[0][0, 0, 0].item() == pytest.approx(
        -0.5 / math.sin(edge)
    )
    assert not p3d.quaternion_to_axis_angle(torch.zeros(4)).any()
    assert not p3d.matrix_to_euler_angles(torch.eye(3).long(), "XYX").any()
    for call in (
        lambda: p3d.so3_exp_map(torch.zeros(3)),
        lambda: p3d.so3_rotation_angle(2 * eye),
        lambda: p3d.se3_log_map(se3.exp(torch.ones(1, 6))),
        lambda: p3d.euler_angles_to_matrix(torch.zeros(3), "xyz"),
        lambda: p3d.matrix_to_euler_angles(eye, "XXY"),
        lambda: p3d.quaternion_apply(torch.ones(4), torch.ones(4)),
    ):
        with pytest.raises(ValueError, match=r"must|belongs"):
            call()


def test_pytorch3d_conversions_can_be_scripted():
    angles = torch.randn(4, 3)
    scripted = torch.jit.script(p3d.euler_angles_to_matrix)
    assert_close(scripted(angles, "ZYX"), so3.from_euler(angles, "ZYX"))
    assert so3.contains(torch.jit.script(p3d.random_rotations)(3)).all()
    q = p3d.random_quaternions(4)
    assert_close(torch.jit.script(p3d.quaternion_apply)(q, angles), p3d.quaternion_apply(q, angles))
