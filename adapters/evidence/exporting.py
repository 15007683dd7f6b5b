"""Writes one tree to an evidence file."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from hashlib import sha256
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from ...domain.errors import Damaged, InvalidInput, LimitExceeded, NotFound
from ...domain.events.codec import FORMAT, Row, hash_of
from ...projections.as_of import commits_until
from ...projections.audit.verify import Checkpoint, LogDigest
from ...projections.tables import log_rows
from ..exporters.files import replacing, sync_file
from ..store.one_tree import TreeCopy
from .checkpoints import summary_of
from .layout import (
    VERSION,
    CheckpointClosing,
    EvidenceClosing,
    EvidenceHeader,
    InclusionProof,
    TreeLine,
    encode_row_line,
)
from .lines import LINE_BYTES, DamagedLine
from .loading import EvidenceStore, event_rows, load_evidence
from .signing import signed
from .tree_hashes import compare_rows

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

log = logging.getLogger("retinue.store")


@dataclass(frozen=True, slots=True)
class Evidence:
    """An evidence file that was written, synced and verified from disk.

    `digest` is the one that `audit verify` prints for the file. `signed_by` is the public key of
    its signature, and `checkpoint` is the checkpoint that it carries.
    """

    path: str
    root_id: str
    agents: int
    events: int
    digest: str
    signed_by: str | None
    checkpoint: Checkpoint | None


@contextmanager
def export_evidence(
    tree: TreeCopy,
    path: Path,
    key: "Ed25519PrivateKey | None" = None,
    proof: InclusionProof | None = None,
    moments: Iterable[int | datetime] = (),
) -> Iterator[EvidenceStore]:
    """Writes the tree up to the earliest of `moments`, and yields the file as it reads back.

    The file gets its name only after it has been synced and verified. It replaces no file other
    than an earlier export whose events it has too.
    """
    if tree.missing_events:
        raise _damaged(tree, f"{tree.missing_events} of its events are missing")
    with ExitStack() as stack:
        with tree.reading():
            until = min((_last_position(tree, each) for each in moments), default=tree.head())
            header = EvidenceHeader(
                retinue="evidence",
                version=VERSION,
                format=FORMAT,
                root=tree.root_id,
                whole=tree.is_whole and until == tree.head(),
                signed=key is not None,
                checkpoint=proof,
            )

            def rows() -> Iterator[Row]:
                return takewhile(lambda row: row.position <= until, log_rows(tree))

            if proof:
                _check_against_checkpoint(proof, header, rows)
            what = "an earlier export of this tree, with no later events"
            with replacing(path, partial(_is_start_of, rows()), what) as file:
                _write(file, header, rows(), key)
                sync_file(file)
                written = stack.enter_context(closing(_read_back(tree, Path(file.name))))
        yield written


def describe_export(written: EvidenceStore, path: Path) -> Evidence:
    closing, carried = written.closing, written.carried
    return Evidence(
        str(path),
        written.root_id,
        written.count_agents(),
        closing.events,
        closing.digest,
        closing.public_key,
        summary_of(carried.closing, carried.tree.events) if carried else None,
    )


def _last_position(tree: TreeCopy, moment: int | datetime) -> int:
    if last := max((rows[-1].position for rows in commits_until(tree, moment)), default=0):
        return last
    raise NotFound(f"the tree {tree.root_id} had not begun at {moment}")


def _write(
    file: BinaryIO, header: EvidenceHeader, rows: Iterable[Row], key: "Ed25519PrivateKey | None"
) -> None:
    of_lines, of_events, events = sha256(), LogDigest(), 0

    def write_line(text: bytes) -> None:
        of_lines.update(text + b"\n")
        file.write(text + b"\n")

    write_line(header.encoded())
    for row in rows:
        write_line(_event_line(row))
        of_events.add(row.position, hash_of(row))
        events += 1
    unsigned = EvidenceClosing(events=events, digest=str(of_events), sha256=of_lines.hexdigest())
    write_line(signed(unsigned, key).encoded())


def _event_line(row: Row) -> bytes:
    if len(text := encode_row_line(row)) >= LINE_BYTES - len("\r\n"):
        raise LimitExceeded(
            f"event {row.version} of agent {row.stream} is too large for an evidence file, whose"
            f" lines have at most {LINE_BYTES // 1024**2} MiB"
        )
    return text


def _read_back(tree: TreeCopy, path: Path) -> EvidenceStore:
    try:
        return load_evidence(path)
    except DamagedLine as damage:
        raise _damaged(tree, damage.reason) from None


def _damaged(tree: TreeCopy, reason: str) -> Damaged:
    return Damaged(
        f"the tree {tree.root_id} cannot be exported: {reason}; run `retinue audit verify`"
    )


def _check_against_checkpoint(
    proof: InclusionProof, header: EvidenceHeader, rows: Callable[[], Iterator[Row]]
) -> None:
    """Refuses to write a file that would not match the checkpoint that it carries."""
    then, events = TreeLine.model_validate_json(proof.tree), sum(1 for _ in rows())
    if events < then.events and not header.whole:
        raise InvalidInput(
            f"the checkpoint has {then.events} events of this tree, and the export would end after"
            f" {events}; use an earlier checkpoint or a later moment"
        )
    if problem := compare_rows(then, rows()):
        raise Damaged(f"nothing was exported, because {problem.reason}")
    if header.signed and not CheckpointClosing.model_validate_json(proof.closing).signature:
        log.warning("the checkpoint is not signed, so a check with a public key will fail")


def _is_start_of(rows: Iterator[Row], path: Path) -> bool:
    """Whether the file is an evidence file, and its events are the first of these rows."""
    found = False
    try:
        for _, row in event_rows(path):
            if not (found := row == next(rows, None)):
                break
    except DamagedLine:
        return False
    return found
