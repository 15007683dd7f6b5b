"""The Merkle tree of RFC 6962, section 2.1, computed as its leaves stream by.

The leaves so far always form a few perfect subtrees, one for each bit that is set in their number.
A new leaf is a subtree of its own, and two subtrees of equal size are joined at once. So memory
grows only with the logarithm of the number of leaves.
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple


class _Subtree(NamedTuple):
    """A subtree. If it holds the leaf that is being proved, `path` is the leaf's path so far."""

    leaves: int
    hash: bytes
    path: tuple[bytes, ...] | None

    def joined(self, right: "_Subtree") -> "_Subtree":
        path = None
        if self.path is not None:
            path = (*self.path, right.hash)
        elif right.path is not None:
            path = (*right.path, self.hash)
        return _Subtree(self.leaves + right.leaves, _node_hash(self.hash, right.hash), path)


class MerkleTree:
    """A Merkle tree to which leaves are added in order. It can prove one of its leaves."""

    def __init__(self) -> None:
        self.size = 0
        self._subtrees: list[_Subtree] = []

    def add(self, leaf: bytes, *, prove: bool = False) -> None:
        self.size += 1
        new = _Subtree(1, _leaf_hash(leaf), () if prove else None)
        while self._subtrees and self._subtrees[-1].leaves == new.leaves:
            new = self._subtrees.pop().joined(new)
        self._subtrees.append(new)

    def root(self) -> bytes:
        return self._whole().hash

    def audit_path(self) -> tuple[bytes, ...]:
        """The hashes that lead from the leaf that was added with `prove` up to the root."""
        return self._whole().path or ()

    def _whole(self) -> _Subtree:
        if not self._subtrees:
            return _Subtree(0, sha256().digest(), None)
        whole = self._subtrees[-1]
        for left in reversed(self._subtrees[:-1]):
            whole = left.joined(whole)
        return whole


def root_by_path(leaf: bytes, index: int, size: int, path: Sequence[bytes]) -> bytes | None:
    """The root to which an audit path leads, or None if the path does not fit that place."""
    if index >= size:
        return None
    sibling_is_left = []  # One entry for each level, from the root down to the leaf.
    while size > 1:
        left_size = 1 << ((size - 1).bit_length() - 1)
        sibling_is_left.append(index >= left_size)
        index, size = (
            (index - left_size, size - left_size) if index >= left_size else (index, left_size)
        )
    if len(path) != len(sibling_is_left):
        return None
    reached = _leaf_hash(leaf)
    for sibling, is_left in zip(path, reversed(sibling_is_left), strict=True):
        reached = _node_hash(sibling, reached) if is_left else _node_hash(reached, sibling)
    return reached


def _leaf_hash(leaf: bytes) -> bytes:
    return sha256(b"\x00" + leaf).digest()


def _node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()
