"""Shapes."""

import math
from collections.abc import Iterable, Sequence

__all__ = ["Dims", "Dims2", "Dims3", "Dims4", "DimsHW", "Permutation", "volume"]


class Dims(list[int]):
    """A shape. It can be edited like a list, prints like a tuple, and equals either."""

    MAX_DIMS = 8

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return repr(tuple(self))


class _FixedDims(Dims):
    """Takes its extents one by one or as a sequence."""

    RANK: int

    def __init__(self, first: int | Iterable[int] | None = None, *rest: int) -> None:
        if first is None:
            first = [0] * self.RANK
        super().__init__(first if isinstance(first, Iterable) else (first, *rest))
        if len(self) != self.RANK:
            raise ValueError(f"{type(self).__name__} has {self.RANK} extents, not {len(self)}")


class Dims2(_FixedDims):
    RANK = 2


class Dims3(_FixedDims):
    RANK = 3


class Dims4(_FixedDims):
    RANK = 4


class DimsHW(Dims2):
    @property
    def h(self) -> int:
        return self[0]

    @property
    def w(self) -> int:
        return self[1]


Permutation = Dims


def volume(shape: Iterable[int]) -> int:
    return math.prod(shape)
