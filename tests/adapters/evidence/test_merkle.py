"""Tests the Merkle tree against the recursive definitions in RFC 6962, section 2.1."""

from hashlib import sha256

import pytest

from retinue.adapters.evidence.merkle import MerkleTree, root_by_path

pytestmark = pytest.mark.contract("EVD-3")


def split(leaves):
    return max(2**power for power in range(len(leaves)) if 2**power < len(leaves))


def tree_hash(leaves):
    if len(leaves) <= 1:
        return sha256(b"\x00" + leaves[0] if leaves else b"").digest()
    left, right = leaves[: split(leaves)], leaves[split(leaves) :]
    return sha256(b"\x01" + tree_hash(left) + tree_hash(right)).digest()


def audit_path(index, leaves):
    if len(leaves) == 1:
        return ()
    left, right = leaves[: split(leaves)], leaves[split(leaves) :]
    if index < len(left):
        return (*audit_path(index, left), tree_hash(right))
    return (*audit_path(index - len(left), right), tree_hash(left))


def test_an_empty_tree_has_the_hash_of_nothing():
    assert MerkleTree().root() == sha256(b"").digest()


def test_the_root_and_every_path_are_those_of_the_rfc():
    for size in range(1, 20):
        leaves = [str(number).encode() for number in range(size)]
        for index, leaf in enumerate(leaves):
            tree = MerkleTree()
            for each in leaves:
                tree.add(each, prove=each == leaf)
            root, path = tree_hash(leaves), audit_path(index, leaves)
            assert (tree.root(), tree.audit_path()) == (root, path)
            assert [at for at in range(size + 1) if root_by_path(leaf, at, size, path) == root] == [
                index
            ]
            assert root_by_path(b"other", index, size, path) != root
            assert root_by_path(leaf, index, size, (*path, root)) is None
