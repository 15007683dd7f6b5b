"""Checks a log against what was kept outside it: public keys and checkpoints."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from ...domain.errors import Damaged
from ...projections.audit.verify import Checkpoint, Problem, Verification
from ...projections.tables import ProjectionStore, log_rows
from .checkpoints import CheckpointFile, summary_of
from .layout import CheckpointClosing, EvidenceClosing
from .loading import EvidenceStore
from .signing import has_valid_signature
from .tree_hashes import EventHash, compare, hashes_by_tree

_NO_MORE_TREES: tuple[None, Iterator[EventHash]] = None, iter(())


class OutsideChecks:
    """The checks of one store or evidence file against what was kept outside it.

    `keys` are the public keys that the checker trusts. If there are any, everything that can have a
    signature must be signed with one of them.
    """

    def __init__(
        self, keys: Collection[str], checkpoint: CheckpointFile | None, *, no_erasures: bool
    ) -> None:
        self._keys, self._checkpoint, self._no_erasures = keys, checkpoint, no_erasures

    def added_to(self, found: Verification, tables: ProjectionStore) -> Verification:
        """Completes the log's own verification. Call this in the same read transaction."""
        evidence = tables if isinstance(tables, EvidenceStore) else None
        if evidence:
            found = self._with_evidence(found, evidence)
        elif self._keys and not self._checkpoint:
            reason = "a store has no signature; give a signed checkpoint or a signed evidence file"
            found = _with(found, Problem(None, None, reason))
        if self._checkpoint:
            try:
                only = evidence.header.root if evidence else None
                found = self._with_checkpoint(found, tables, self._checkpoint, only)
            except Damaged as damage:
                found = _with(found, Problem(None, None, str(damage)))
        erasures = (
            Problem(None, None, f"the tree {each.root_id} was erased", each.root_id)
            for each in (found.erased if self._no_erasures else ())
        )
        return _with(found, *erasures)

    def _with_evidence(self, found: Verification, evidence: EvidenceStore) -> Verification:
        signed_by, problems = self._signer(evidence.closing, "the evidence file")
        found = replace(_with(found, *problems), signed_by=signed_by, whole=evidence.header.whole)
        if carried := evidence.carried:
            summary, problems = self._summary(
                carried.closing, carried.tree.events, "its checkpoint"
            )
            problems += filter(None, [evidence.differs_from(carried.tree)])
            found = replace(_with(found, *problems), checkpoint=summary)
        root = evidence.header.root
        return replace(found, problems=tuple(replace(each, root=root) for each in found.problems))

    def _with_checkpoint(
        self, found: Verification, tables: ProjectionStore, file: CheckpointFile, only: str | None
    ) -> Verification:
        """Compares each tree of the checkpoint, or `only` one, with the log.

        The checkpoint and the log's trees are both in the order of their roots.
        """
        erased = {each.root_id: each for each in found.erased}
        problems, events, now = list[Problem](), 0, hashes_by_tree(log_rows(tables))
        root, hashes = next(now, _NO_MORE_TREES)
        for then in (each for each in file.trees() if only in (None, each.root)):
            while root is not None and root < then.root:
                root, hashes = next(now, _NO_MORE_TREES)
            problem, has_grown = compare(then, hashes if root == then.root else ())
            problems += [problem] if problem else []
            events += then.events
            if not (problem or has_grown):
                erased.pop(then.root, None)  # Any erasure of this tree came before the checkpoint.
        if only and not events:
            problems.append(Problem(None, None, f"the tree {only} is not in the checkpoint", only))
        summary, unsigned = self._summary(file.closing, events, f"the checkpoint {file.path}")
        found = replace(found, checkpoint=summary, erased=tuple(erased.values()))
        return _with(found, *unsigned, *problems)

    def _summary(
        self, closing: CheckpointClosing, events: int, what: str
    ) -> tuple[Checkpoint, list[Problem]]:
        signed_by, problems = self._signer(closing, what)
        return replace(summary_of(closing, events), signed_by=signed_by), problems

    def _signer(
        self, closing: EvidenceClosing | CheckpointClosing, what: str
    ) -> tuple[str | None, list[Problem]]:
        """Returns the key of a valid signature, and the problem with the signature, if any."""
        key, fault = closing.public_key, None
        if key is None and closing.signature is None:
            fault = "is not signed" if self._keys else None
        elif not has_valid_signature(closing):
            key, fault = None, "was changed after it was signed: its last line fails the signature"
        elif self._keys and key not in self._keys:
            fault = f"is signed with another key, which is {key}"
        return key, [Problem(None, None, f"{what} {fault}")] if fault else []


def _with(found: Verification, *problems: Problem) -> Verification:
    return replace(found, ok=found.ok and not problems, problems=(*found.problems, *problems))
