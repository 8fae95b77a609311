"""Euclidean space, and products and powers of spaces."""

import math

import torch
from torch import Tensor

from liefm.checks import check_count, check_tensor
from liefm.geometry import averages
from liefm.geometry.base import Space


class Euclidean(Space):
    """Ordinary space of n dimensions, with points (..., n)."""

    def __init__(self, n: int) -> None:
        self.dim = check_count("Euclidean", "n", n)
        self.name, self.shape = f"Euclidean({self.dim})", (self.dim,)

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        return check_tensor(f"{self.name}.contains", "x", x, self.shape).isfinite().all(-1)

    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        """The length (...) of `y - x`."""
        return torch.linalg.vector_norm(y - x, dim=-1)

    def mean(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """The average (..., n) of the points x (..., N, n), with the weights (..., N)."""
        averages.check_points(call := f"{self.name}.mean", "x", x, self.shape)
        points = x.to(torch.promote_types(x.dtype, torch.float32))
        weights = averages.shares(call, weights, points, self.shape)
        return averages.weighted_sum(points, weights, 1).to(x.dtype)

    def parallel_transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """The velocity v (..., n) itself, in the shape of the whole batch, as the space is flat."""
        return torch.broadcast_tensors(x, y, v)[2].clone()


class Product(Space):
    """Several spaces together. A point holds a point of each, flattened and side by side.

    Attributes:
        factors: Those spaces.

    Example:
        >>> space = liefm.Product(so3, liefm.Euclidean(2))
        >>> x = space.pack(so3.uniform(5), torch.zeros(2))
        >>> x.shape, space.unpack(x)[0].shape
        (torch.Size([5, 11]), torch.Size([5, 3, 3]))
    """

    def __init__(self, *factors: Space) -> None:
        if not factors or not all(isinstance(f, Space) for f in factors):
            raise TypeError(f"Product takes one or more spaces, got {factors}")
        self.factors = factors
        self.sizes = [math.prod(f.shape) for f in factors]
        self.name = f"Product({', '.join(f.name for f in factors)})"
        self.shape, self.dim = (sum(self.sizes),), sum(f.dim for f in factors)

    def pack(self, *parts: Tensor) -> Tensor:
        """Points (..., *shape) of the product, from points of each factor, which broadcast."""
        if len(parts) != len(self.factors):
            raise ValueError(f"{self.name}.pack takes {len(self.factors)} parts, got {len(parts)}")
        flat = [
            check_tensor(f"{self.name}.pack", f"the {f.name} part", x, f.shape).flatten(
                -len(f.shape)
            )
            for f, x in zip(self.factors, parts, strict=True)
        ]
        batch = torch.broadcast_shapes(*(x.shape[:-1] for x in flat))
        return torch.cat([x.expand(*batch, -1) for x in flat], -1)

    def unpack(self, x: Tensor) -> list[Tensor]:
        """The points of each factor, in its own shape, from points (..., *shape) of the product."""
        parts = check_tensor(f"{self.name}.unpack", "x", x, self.shape).split(self.sizes, -1)
        return [part.unflatten(-1, f.shape) for f, part in zip(self.factors, parts, strict=True)]

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        pairs = zip(self.factors, self.unpack(x), strict=True)
        return torch.stack([f.contains(part, atol) for f, part in pairs]).all(0)

    def normalize(self, x: Tensor) -> Tensor:
        pairs = zip(self.factors, self.unpack(x), strict=True)
        return self.pack(*(f.normalize(part) for f, part in pairs))

    def mean(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """Each factor's mean, along the last batch dimension: (..., N, *shape) -> (..., *shape)."""
        pairs = zip(self.factors, self.unpack(x), strict=True)
        return self.pack(*(f.mean(part, weights) for f, part in pairs))

    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        """The root (...) of the sum of the factors' squared distances."""
        triples = zip(self.factors, self.unpack(x), self.unpack(y), strict=True)
        return torch.linalg.vector_norm(
            torch.stack([f.distance(a, b) for f, a, b in triples]), dim=0
        )


class Power(Space):
    """`count` copies of a space, with points (..., count, *space.shape).

    Attributes:
        factor: The space.
        count: The number of copies.

    Example:
        >>> chain = liefm.Power(se3, 128)
        >>> chain.shape, chain.dim
        ((128, 4, 4), 768)
    """

    def __init__(self, space: Space, count: int) -> None:
        if not isinstance(space, Space):
            raise TypeError(f"Power takes a space, got {space!r}")
        self.factor, self.count = space, check_count("Power", "count", count)
        self.name = f"Power({space.name}, {self.count})"
        self.shape, self.dim = (self.count, *space.shape), self.count * space.dim

    def resized(self, count: int) -> "Power":
        """The same space with `count` copies."""
        return Power(self.factor, count)

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        check_tensor(f"{self.name}.contains", "x", x, self.shape)
        return self.factor.contains(x, atol).all(-1)

    def normalize(self, x: Tensor) -> Tensor:
        return self.factor.normalize(x)

    def mean(self, x: Tensor, weights: Tensor | None = None) -> Tensor:
        """Each copy's mean, along the last batch dimension: (..., N, *shape) -> (..., *shape)."""
        averages.check_points(f"{self.name}.mean", "x", x, self.shape)
        by_copy = x.transpose(-len(self.shape), -len(self.shape) - 1)
        return self.factor.mean(by_copy, None if weights is None else weights.unsqueeze(-2))

    def parallel_transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """Carries each copy's velocity in v (..., count, ...) from its point in x to that in y."""
        return self.factor.parallel_transport(x, y, v)

    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        """The root (...) of the sum of the copies' squared distances."""
        return torch.linalg.vector_norm(self.factor.distance(x, y), dim=-1)


def simple_factors(space: Space) -> list[Space]:
    """The spaces that this one is made of, however its products and powers nest."""
    if isinstance(space, Power):
        return simple_factors(space.factor)
    if isinstance(space, Product):
        return [simple for factor in space.factors for simple in simple_factors(factor)]
    return [space]
