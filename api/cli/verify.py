"""The `audit verify` command, which checks a store or an evidence file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from ..domain.errors import Damaged
from ..projections.audit.verify import Verification
from . import erase
from .display import printable
from .evidence import describe_checkpoint, describe_signature
from .readers import reading
from .shared import FAILED, AsJson, StoreOption, note, print_json, rare_garbage_collections


def verify(
    expect: Annotated[
        str | None,
        typer.Option(
            metavar="DIGEST",
            help="Also check the log against a digest that an earlier `audit verify` printed, or"
            " an evidence file against the digest of its export. This detects any change to the"
            " events that the digest covers.",
        ),
    ] = None,
    checkpoint: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Also check each tree against this checkpoint, and list the erasures made since.",
        ),
    ] = None,
    public_key: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="Require the evidence file and any checkpoint to be signed with the key in this"
            " file. Repeat the option to accept several keys.",
        ),
    ] = None,
    no_erasures: Annotated[
        bool,
        typer.Option(
            "--no-erasures",
            help="Fail if a tree was erased or archived since the checkpoint, or with no"
            " checkpoint, at any time.",
        ),
    ] = False,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Check that a store or an evidence file is intact.

    This checks each event's hash and state transition, the links between parents and children, and
    the tables that are derived from the log. It prints a digest of the log, which you can keep for
    --expect. The exit status is 1 if a check fails.
    """
    try:
        with rare_garbage_collections(), reading(store) as reader:
            found = reader.verify(
                expect,
                public_key=public_key or None,
                checkpoint=checkpoint,
                no_erasures=no_erasures,
            )
    except Damaged as damage:
        found = Verification.unreadable(damage)
    if as_json:
        print_json(found)
    else:
        print(describe_verification(found), flush=True)
    if not found.ok:
        raise typer.Exit(FAILED)
    if not public_key and (found.signed_by or (found.checkpoint and found.checkpoint.signed_by)):
        note("Anybody can make a key. Pass --public-key to check whose key signed this.")


def describe_verification(found: Verification) -> str:
    return printable("\n".join(_lines(found)))


def _lines(found: Verification) -> Iterator[str]:
    for each in found.problems:
        yield f"{each.stream} v{each.version}: {each.reason}" if each.stream else each.reason
    yield from map(erase.describe, found.erased)
    if found.signed_by:
        yield describe_signature(found.signed_by)
    if found.checkpoint:
        yield describe_checkpoint(found.checkpoint)
    if not found.whole:
        yield "The tree had later events, which were left out of this file."
    if found.digest:
        verdict = "all verified" if found.ok else f"problems: {len(found.problems)}"
        yield f"{found.events:,} events, {verdict}. Digest: {found.digest}"
