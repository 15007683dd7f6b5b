"""Writes and checks the two files that let an outsider trust a tree: evidence and checkpoints.

The log's hashes use no secret, so whoever can write to a store can change an event and hash its
stream again. Two files take that power away:

- An *evidence file* holds the stored bytes of one tree, and may be signed. The signature shows that
  nobody without the key has changed the file since it was exported.
- A *checkpoint* holds a short line for every tree of a store, under a Merkle root that may be
  signed. Once it is kept elsewhere, it shows any later change to what the store then held.

An evidence file can carry a checkpoint's signed root with the proof for its own tree. It then shows
that the tree was already like this at the checkpoint, and reveals nothing about the other trees.

Both files are JSON Lines, and docs/reference/format.md specifies them. `layout.py` defines their
lines. `exporting.py` writes an evidence file and `loading.py` reads one. `checkpoints.py` writes
and reads a checkpoint. `checking.py` adds signatures and checkpoints to `audit verify`.
"""
