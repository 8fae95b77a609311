"""What a method must define: the state of the ODE, its noise, and the curves between the two."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from torch import Tensor, nn

from liefm.flows.paths.frame import Frame
from liefm.geometry.base import HomogeneousSpace, Space, Time
from liefm.geometry.rotations import InQuaternions
from liefm.solvers import Move, Scheme


class Path(nn.Module, ABC):
    """States are flat, (..., size), and the network reads `features` numbers of each.

    It gives `outputs` numbers, which `generator` turns into the `directions` numbers that a solver
    combines and `move` applies. Noise is a function of `normals` standard normal numbers.

    The `frame` maps points to states and back. Both are float64 there, and the flow rounds them.
    A `mask` marks the copies that exist, so only the path of a power is ever given one.
    """

    frame: Frame

    name: str
    size: int
    outputs: int
    directions: int
    normals: int
    quaternions: InQuaternions | None = None  # the points' form, where states are made of matrices
    copies = 1  # of a power
    wraps = False  # whether several states stand for one point

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.space = space

    @property
    def features(self) -> int:
        return self.size

    def frames(self) -> list[Frame]:
        return [self.frame]

    def inward(self, points: Tensor) -> Tensor:
        """Points as the frame takes them."""
        return points if self.quaternions is None else self.quaternions.to_matrix(points)

    def outward(self, points: Tensor) -> Tensor:
        return points if self.quaternions is None else self.quaternions.from_matrix(points)

    def framed(self, points: Tensor, mask: Tensor | None = None) -> Iterator[tuple[Frame, Tensor]]:
        """Each frame, with the part of the points that it measures."""
        yield self.frame, self.inward(points)

    def tidy(self, points: Tensor) -> Tensor:
        """Puts rounded points back on the space."""
        return (
            self.frame.tidy(points)
            if self.quaternions is None
            else self.quaternions.normalize(points)
        )

    def encode(self, points: Tensor) -> Tensor:
        return self.frame.encode(self.inward(self.frame.exact(points)))

    def decode(self, x: Tensor, confined: bool = False) -> Tensor:
        return self.outward(self.frame.decode(x, confined))

    @abstractmethod
    def noise(self, z: Tensor) -> Tensor: ...

    @abstractmethod
    def noise_log_prob(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def interpolate(self, x0: Tensor, x1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        """The state at time t, of the batch's rank, and what the network should give there."""

    @abstractmethod
    def move(self, x: Tensor, v: Tensor, h: Time) -> Tensor: ...

    def slide(self, x: Tensor, v: Tensor, h: Time) -> Tensor:
        """`move`, for a scheme of order 4. It may leave the space, by no more than that one's error."""
        return self.move(x, v, h)

    def mover(self, scheme: Scheme) -> Move:
        return self.slide if scheme.order > 2 else self.move

    def start(self, z: Tensor) -> Tensor:
        """The states at t = 0: `noise`, unless the user has chosen another law."""
        return self.noise(z)

    def start_log_prob(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.noise_log_prob(x)

    def remaining(self, left: Tensor) -> Tensor:
        """(2, ..., 1 or outputs): when `left` of the time remains, the share of a curve that does,
        and how long that would take at the present speed."""
        return left.unsqueeze(-1).expand(2, *left.shape, 1)

    def centroid(self, x: Tensor, mask: Tensor | None) -> Tensor | float:
        """What `centred` subtracts. It skips NaN."""
        return 0.0

    def centred(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """Under "centred" noise, the states with their positions' centroid at the origin."""
        return x

    def centred_output(self, output: Tensor, mask: Tensor | None) -> Tensor:
        return output

    def observe(self, x: Tensor) -> Tensor:
        return x

    def by_copy(self, features: Tensor) -> Tensor:
        """Flat rows in the shape that a network takes them: (B, copies, k) on a power."""
        return features

    def from_matrices(self, output: Tensor) -> Tensor | None:
        """The output that a network means by one of a state's size, if that has a meaning."""
        return None

    def settle(self, features: Tensor) -> Tensor:
        """The state nearest to a network's guess at `observe(state)`."""
        return features

    def generator(self, x: Tensor, output: Tensor) -> Tensor:
        return output

    def basis(self, x: Tensor) -> Tensor | None:
        """(..., m, directions): orthonormal directions that span all motion, if fewer than all do."""
        return None

    def frame_divergence(self, v: Tensor) -> Tensor | float:
        return 0.0

    def states_are_points(self) -> bool:
        return True

    def why_no_density(self) -> str | None:
        return None

    def log_jacobian(self, points: Tensor, mask: Tensor | None = None) -> Tensor:
        """What turns the log-density of states into that of their points."""
        return sum(
            (frame.log_jacobian(x) for frame, x in self.framed(points)), points.new_zeros(())
        )

    def wrapped_log_prob(
        self, state_log_prob: Callable[[Tensor], Tensor], points: Tensor
    ) -> Tensor:
        """Where the method `wraps`: the density of points, from that of a stack of their states."""
        raise NotImplementedError

    def narrowest(self) -> float:
        """The noise's least width along any direction, in the units of the features."""
        return 1.0

    def offset(self, x0: Tensor, x1: Tensor) -> Tensor:
        """The network output that takes x0 to x1 in unit time."""
        return self.interpolate(x0, x1, x0.new_zeros(()))[1]

    def perturb(self, x: Tensor, z: Tensor) -> Tensor:
        """Moves x by z, which is in the units of the network's output."""
        return self.move(x, self.generator(x, z), 1.0)


def too_thin(method: str, space: HomogeneousSpace) -> str:
    better = "group" if space is space.group else "invariant"
    return (
        f'method "{method}" on {space.name} has no density, because the data fills only some of '
        f'its state\'s dimensions: use method="{better}"'
    )
