"""The commands that write keys and evidence: `audit keygen`, `audit checkpoint`, `export tree`."""

from pathlib import Path
from typing import Annotated

import typer

from ..adapters.config.paths import expanded
from ..adapters.evidence.signing import generate_key
from ..projections.audit.verify import Checkpoint
from .display import moment, printable
from .readers import At, reading
from .shared import AsJson, RootName, SigningKey, StoreOption, UnusedStore, note, print_json
from .text_tables import counted


def keygen(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The new file for the private key.")],
    store: UnusedStore = None,
    as_json: AsJson = False,
) -> None:
    """Make a key that signs evidence files and checkpoints.

    This writes an Ed25519 key to FILE, and its public half to FILE.pub. Both are in PEM.
    """
    public_path, public_key = generate_key(path := expanded(file))
    if as_json:
        print_json({"path": path, "public_path": public_path, "public_key": public_key})
    else:
        print(printable(f"Wrote the private key {path} and the public key {public_path}."))
        print(f"Public key: {public_key}", flush=True)
        note("Keep the private key from those who can write to the store, and from agents.")


def checkpoint(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The checkpoint to write.")],
    sign: SigningKey = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Write a checkpoint of every tree.

    The checkpoint holds ids and hashes, and no content. Keep it where the store's writers cannot
    change it. `audit verify --checkpoint FILE` then names each tree that was changed, cut or
    removed since.
    """
    with reading(store) as reader:
        written = reader.checkpoint(file, sign=sign)
    if as_json:
        print_json(written)
    else:
        trees, events = counted(written.trees, "tree"), counted(written.events, "event")
        print(printable(f"Wrote a checkpoint of {trees} ({events}) to {file}."))
        print(f"Merkle root: {written.merkle_root}\n{describe_signature(written.signed_by)}")


def tree(
    root: RootName,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The evidence file to write.")],
    at: At = None,
    sign: SigningKey = None,
    checkpoint: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Add the proof that the tree is in this checkpoint. The proof reveals no other"
            " tree.",
        ),
    ] = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Write one tree as an evidence file.

    The file holds all the tree's events and nothing of any other tree. Every command that only
    reads takes it as --store.
    """
    with reading(store) as reader:
        written = reader.export_tree(root, file, at=at, sign=sign, checkpoint=checkpoint)
    if as_json:
        return print_json(written)
    agents, events = counted(written.agents, "agent"), counted(written.events, "event")
    print(printable(f"Wrote the tree {written.root_id} ({agents}, {events}) to {file}."))
    print(f"Digest: {written.digest}\n{describe_signature(written.signed_by)}", flush=True)
    if written.checkpoint:
        print(describe_checkpoint(written.checkpoint), flush=True)
    return note("The file holds the tree's prompts and results, and `erase` does not reach it.")


def describe_signature(public_key: str | None) -> str:
    return f"Signed with the key {public_key}." if public_key else "Not signed."


def describe_checkpoint(found: Checkpoint) -> str:
    signature = f"is signed with the key {found.signed_by}" if found.signed_by else "is not signed"
    return (
        f"The checkpoint of {moment(found.time)} covers {counted(found.events, 'event')}, and"
        f" {signature}. Its Merkle root is {found.merkle_root}."
    )
