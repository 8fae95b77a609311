"""Running products along a sequence or down a tree, from a few calls of an elementwise step."""

import math
from collections.abc import Callable
from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Tensor

Step = Callable[[Tensor, Tensor], Tensor]


class Tree(NamedTuple):
    parents: tuple[int, ...]
    order: tuple[int, ...]  # every node after its parent
    depth: int


def _tree(parents: tuple[int, ...]) -> Tree:
    children: list[list[int]] = [[] for _ in range(len(parents) + 1)]  # the last has the roots
    for node, parent in enumerate(parents):
        if not -1 <= parent < len(parents):
            raise ValueError(f"parents[{node}] is {parent}, which is neither -1 nor a node")
        children[parent].append(node)
    order: list[int] = []
    # Depth first, so that a kernel mostly finds a node's parent just before it.
    pending, depth = [(root, 1) for root in reversed(children[-1])], 0
    while pending:
        node, level = pending.pop()
        order.append(node)
        depth = max(depth, level)
        pending += [(child, level + 1) for child in reversed(children[node])]
    if len(order) < len(parents):
        stray = min(set(range(len(parents))) - set(order))
        raise ValueError(f"parents has a cycle: node {stray} leads to no root, whose parent is -1")
    return Tree(parents, tuple(order), depth)


_known_tree = lru_cache(maxsize=32)(_tree)


def read_tree(call: str, parents: Any, count: int) -> Tree:
    """Checks a list, array or tensor of parents."""
    listed = parents.tolist() if hasattr(parents, "tolist") else parents
    kinds = {type(p) for p in listed} if isinstance(listed, list | tuple | range) else {str}
    if kinds != {int} and not all(issubclass(kind, Integral) for kind in kinds):
        raise TypeError(f"{call}: parents must be one list of whole numbers")
    if len(listed) != count:
        raise ValueError(f"{call}: g has {count} nodes, but parents has {len(listed)}")
    try:
        return (_tree if torch.compiler.is_compiling() else _known_tree)(tuple(listed))
    except ValueError as error:
        raise ValueError(f"{call}: {error}") from None


def _by_pairs(step: Step, g: Tensor) -> Tensor:
    """Running products along dimension 0: those of the pairs, and one more step for the rest."""
    count = len(g)
    if count < 2:
        return g
    odd = _by_pairs(step, step(g[: count - 1 : 2], g[1::2]))
    even = torch.cat([g[:1], step(odd[: (count - 1) // 2], g[2::2])])
    merged = torch.stack([even[: count // 2], odd], 1).flatten(0, 1)
    return torch.cat([merged, even[-1:]]) if count % 2 else merged


def _by_doubling(step: Step, g: Tensor, identity: Tensor, parents: Tensor, depth: int) -> Tensor:
    """Products down a tree along dimension 0. Each round doubles the ancestors that are included."""
    # Index -1 reaches an extra node, the identity, which is its own parent.
    g = torch.cat([g, identity.expand(1, *g.shape[1:])])
    ancestors = torch.nn.functional.pad(parents.long(), (0, 1), value=-1)
    for _ in range(math.ceil(math.log2(max(depth, 1)))):
        g, ancestors = step(g[ancestors], g), ancestors[ancestors]
    # Parents in a traced tensor cannot be checked for cycles beforehand.
    return g.where((ancestors < 0).view(-1, *[1] * (g.dim() - 1)), math.nan)[:-1]


def in_steps(
    step: Step, identity: Callable[..., Tensor], g: Tensor, call: str, parents: Any
) -> Tensor:
    """The products along g's last batch dimension: down the tree `parents`, or in order if None."""
    one = identity(g.dtype, g.device)
    nodes = -one.dim() - 1
    x = step(one, g.movedim(nodes, 0))
    if parents is None:
        x = _by_pairs(step, x)
    elif isinstance(parents, Tensor) and (
        torch.compiler.is_compiling() or type(parents) is not Tensor
    ):
        x = _by_doubling(step, x, one, parents.to(g.device), len(x))
    else:
        tree = read_tree(call, parents, len(x))
        x = _by_doubling(step, x, one, torch.tensor(tree.parents, device=g.device), tree.depth)
    return x.movedim(0, nodes).contiguous()
