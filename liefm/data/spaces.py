"""The spaces that files and commands know by name."""

import re

from liefm.geometry import BUILT_IN, Euclidean, Space, Torus, so3
from liefm.geometry.symmetry import Modulo
from liefm.spaces import FAMILIES, Grassmann, Stiefel

# The spaces whose size a file decides.
KINDS = {"torus": Torus, "euclidean": Euclidean}

_FAMILIES = {name.lower(): family for name, family in FAMILIES.items()}
_SIZED = re.compile(r"([a-z]+)[(:_ ]*(\d{1,18})?(?:[,x:_ ]+(\d{1,18}))?\)?")
_MODULO = re.compile(r"""so3(?:/|[._]modulo[(:_ ])['"]?(\w+)['"]?\)?""")


def space_named(text: str) -> Space | str:
    """The space, or the key in `KINDS` of one whose size is still open.

    A name is as Python shows it, such as "Stiefel(8, 3)", in any letter case. As a shell needs
    quotes around that, "stiefel:8,3" and "so3/O" are names too.
    """
    name = text.strip().lower().replace("-", "_")
    if name in BUILT_IN or name in KINDS:
        return BUILT_IN.get(name, name)
    if found := _MODULO.fullmatch(name):
        return so3.modulo(found[1].upper())
    if (found := _SIZED.fullmatch(name)) and (family := _FAMILIES.get(found[1])):
        sizes = [int(size) for size in found.groups()[1:] if size]
        wanted = ["n", "k"] if family in (Stiefel, Grassmann) else ["n"]
        if len(sizes) != len(wanted):
            raise ValueError(
                f"the space {text!r} needs its size: write {found[1]}:{','.join(wanted)}"
            )
        return family(*sizes)
    raise ValueError(
        f"the space must be one of {', '.join([*BUILT_IN, *KINDS])}, sphere:n, hyperbolic:n, so:n, "
        f"stiefel:n,k, grassmann:n,k, spd:n or so3/NAME, got {text[:100]!r}"
    )


def written_as(space: Space) -> Space:
    """The space whose columns a file has: a point of a quotient of `so3` is written as a rotation."""
    return so3 if isinstance(space, Modulo) else space
