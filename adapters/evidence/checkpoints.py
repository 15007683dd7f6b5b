"""Writes and reads checkpoints, and makes and checks the proof that a tree is in one."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...domain.errors import Damaged, InvalidInput, NotFound
from ...domain.events.codec import timestamp
from ...projections.audit.verify import Checkpoint
from ...projections.tables import ProjectionStore, log_rows
from ..exporters.files import replacing
from .layout import VERSION, CheckpointClosing, InclusionProof, TreeLine, encode_line
from .lines import REWRITTEN, NumberedLine, read_lines
from .merkle import MerkleTree, root_by_path
from .signing import signed
from .tree_hashes import EventHash, TreeComparison, compare, hashes_by_tree, tree_line

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

_HEADER = encode_line({"retinue": "checkpoint", "version": VERSION})
_NO_MORE_TREES: tuple[None, Iterator[EventHash]] = None, iter(())


def write_checkpoint(
    tables: ProjectionStore, path: Path, key: "Ed25519PrivateKey | None"
) -> Checkpoint:
    """Writes a checkpoint of every tree. Call this within a single read transaction.

    An earlier checkpoint may be the only sign of a change, so it is replaced only if it still
    holds.
    """
    merkle, events, now = MerkleTree(), 0, timestamp(time.time())
    what = "a checkpoint that still holds for this store" + ("" if key else ", with no signature")
    with replacing(path, partial(_may_replace, tables, is_signed=key is not None), what) as file:
        file.write(_HEADER + b"\n")
        for root, hashes in hashes_by_tree(log_rows(tables)):
            tree = tree_line(root, hashes)
            merkle.add(text := tree.encoded())
            file.write(text + b"\n")
            events += tree.events
        unsigned = CheckpointClosing(time=now, trees=merkle.size, merkle_root=merkle.root().hex())
        closing = signed(unsigned, key)
        file.write(closing.encoded() + b"\n")
    return summary_of(closing, events)


def summary_of(closing: CheckpointClosing, events: int) -> Checkpoint:
    return Checkpoint(closing.time, closing.trees, events, closing.merkle_root, closing.public_key)


def _may_replace(tables: ProjectionStore, path: Path, *, is_signed: bool) -> bool:
    try:
        earlier = CheckpointFile(path)
        differs = any(found.problem for _, found in earlier.compare_with(tables))
    except (InvalidInput, Damaged):
        return False
    return not differs and (is_signed or not earlier.closing.signature)


class CheckpointFile:
    """A checkpoint that is being read. Its lines can be trusted only once all have been read.

    After that, `closing` is its closing line, and `proof` is the proof for the tree `prove`.
    """

    closing: CheckpointClosing

    def __init__(self, path: Path, prove: str | None = None) -> None:
        self.path, self._prove, self._lines = path, prove, read_lines(path)
        self.proof: InclusionProof | None = None
        header = next(self._lines, None)
        if header is None or not header.is_header_of("checkpoint"):
            raise InvalidInput(
                f"{path} is not a checkpoint: line 1 is not the header that"
                " `retinue audit checkpoint` writes"
            )
        self._header = header

    def trees(self) -> Iterator[TreeLine]:
        """Yields the line of each tree, in order. Raises `Damaged` if the file was changed."""
        merkle, previous, line = MerkleTree(), "", self._header
        if line.text != _HEADER:
            raise line.damaged(REWRITTEN)
        proved: tuple[NumberedLine, int] | None = None
        for line in self._lines:
            if line.is_last:
                break
            tree = line.parse(TreeLine, "the line of a tree")
            if tree.root <= previous:
                raise line.damaged("this tree is repeated or out of order")
            proved = (line, merkle.size) if tree.root == self._prove else proved
            merkle.add(line.text, prove=tree.root == self._prove)
            previous = tree.root
            yield tree
        self.closing = line.parse_closing(CheckpointClosing)
        if (self.closing.trees, self.closing.merkle_root) != (merkle.size, merkle.root().hex()):
            raise line.damaged("the lines of the trees do not match this count and Merkle root")
        if proved:
            path = tuple(each.hex() for each in merkle.audit_path())
            self.proof = InclusionProof(
                closing=line.text.decode(), tree=proved[0].text.decode(), index=proved[1], path=path
            )

    def compare_with(
        self, tables: ProjectionStore, only: str | None = None
    ) -> Iterator[tuple[TreeLine, TreeComparison]]:
        """Compares each tree, or `only` one, with a log. Both come in the order of their roots."""
        now = hashes_by_tree(log_rows(tables))
        root, hashes = next(now, _NO_MORE_TREES)
        for then in (each for each in self.trees() if only in (None, each.root)):
            while root is not None and root < then.root:
                root, hashes = next(now, _NO_MORE_TREES)
            yield then, compare(then, hashes if root == then.root else ())


def prove_inclusion(path: Path, root: str) -> InclusionProof:
    """Reads a checkpoint, and returns the proof that the tree is in it."""
    checkpoint = CheckpointFile(path, root)
    for _ in checkpoint.trees():
        pass
    if checkpoint.proof is None:
        raise NotFound(f"the tree {root} is not in the checkpoint {path}; use a later checkpoint")
    return checkpoint.proof


class CarriedLines(NamedTuple):
    """The two lines of a checkpoint that an evidence file carries."""

    closing: CheckpointClosing
    tree: TreeLine


def open_proof(proof: InclusionProof, root: str, header: NumberedLine) -> CarriedLines:
    """Returns the two lines that a proof carries. Raises `Damaged` unless they belong together."""
    try:
        closing = header._replace(text=proof.closing.encode()).parse_closing(CheckpointClosing)
        tree = header._replace(text=proof.tree.encode()).parse(TreeLine, "a tree")
    except Damaged:
        raise header.damaged("its lines from a checkpoint are malformed") from None
    path = [bytes.fromhex(each) for each in proof.path]
    reached = root_by_path(proof.tree.encode(), proof.index, closing.trees, path)
    if reached != bytes.fromhex(closing.merkle_root):
        raise header.damaged("its proof does not lead to the Merkle root of its checkpoint")
    if tree.root != root:
        raise header.damaged("its proof is for another tree")
    return CarriedLines(closing, tree)
