"""Checks a log against what was kept outside it: public keys and checkpoints."""

from collections.abc import Collection
from dataclasses import replace

from ...domain.errors import Damaged
from ...projections.audit.problems import Problem
from ...projections.audit.verify import Checkpoint, Verification
from ...projections.tables import ProjectionStore
from ...projections.views.erasures import Erasure
from .checkpoints import CheckpointFile, summary_of
from .layout import CheckpointClosing, EvidenceClosing
from .loading import EvidenceStore
from .signing import has_valid_signature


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
                only = evidence.root_id if evidence else None
                found = self._with_checkpoint(found, tables, self._checkpoint, only)
            except Damaged as damage:
                found = _with(found, Problem(None, None, str(damage)))
        erasures = (
            Problem(None, None, f"the tree {each.root_id} was {_how(each)}", each.root_id)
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
            found = replace(_with(found, *problems), checkpoint=summary)
        root = evidence.root_id
        return replace(found, problems=tuple(replace(each, root=root) for each in found.problems))

    def _with_checkpoint(
        self, found: Verification, tables: ProjectionStore, file: CheckpointFile, only: str | None
    ) -> Verification:
        """Compares the checkpoint's trees with the log. An evidence file has `only` one tree."""
        erased = {each.root_id: each for each in found.erased}
        problems, events = list[Problem](), 0
        for then, (problem, has_grown) in file.compare_with(tables, only):
            if only and then.events > found.events:
                reason = (
                    f"the file has {found.events} events, and the checkpoint has {then.events} of"
                    " this tree: the file was cut, or is older and needs an earlier checkpoint"
                )
                problem = Problem(None, None, reason, only)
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


def _how(erasure: Erasure) -> str:
    return "archived, and erased from the store" if erasure.digest else "erased"


def _with(found: Verification, *problems: Problem) -> Verification:
    return replace(found, ok=found.ok and not problems, problems=(*found.problems, *problems))
