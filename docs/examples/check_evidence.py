"""Checks an evidence file without Retinue. It needs only Python and OpenSSL 3.

python check_evidence.py FILE [PUBLIC_KEY...]
"""

import json
import re
import subprocess
import sys
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

STATE = re.compile(
    r'(?P<envelope>{"root":"(?P<root>[0-9a-f]+)",.*?),"hash":"(?P<hash>\w{64})","data":(?P<body>.*)}'
)


def require(holds, problem):
    if not holds:
        sys.exit(f"FAILED: {problem}")


def digest(lines):
    return sha256("".join(f"{line}\n" for line in lines).encode()).hexdigest()


def check_signature(line, keys, what):
    parts = re.fullmatch(r'(.*),"signature":"([0-9a-f]{128})"}', line)
    require(parts, f"{what} is not signed")
    with TemporaryDirectory() as folder:
        Path(folder, "message").write_text(parts[1], "utf-8")
        Path(folder, "signature").write_bytes(bytes.fromhex(parts[2]))
        command = ["openssl", "pkeyutl", "-verify", "-rawin", "-pubin"]
        command += ["-in", f"{folder}/message", "-sigfile", f"{folder}/signature", "-inkey"]
        runs = [subprocess.run([*command, key], stdout=subprocess.DEVNULL) for key in keys]
    require(any(run.returncode == 0 for run in runs), f"no given key has signed {what}")


def checked_hashes(events, root):
    latest, position = {}, 0
    for number, event in enumerate(events, 2):
        parts = STATE.fullmatch(event["state"])
        require(parts and parts["root"] == root, f"line {number} is no event of the tree")
        version, previous = latest.get(event["stream"], (0, ""))
        link = [previous, event["stream"], str(version + 1), event["type"], parts["envelope"]]
        link.append(sha256(parts["body"].encode()).hexdigest())
        is_linked = sha256("\n".join(link).encode()).hexdigest() == parts["hash"]
        require(is_linked and event["version"] == version + 1, f"line {number} breaks its chain")
        require(event["position"] > position, f"line {number} is out of order")
        latest[event["stream"]], position = (version + 1, parts["hash"]), event["position"]
        yield parts["hash"]


def merkle_root(leaf, index, size, path):
    if size == 1:
        return sha256(b"\x00" + leaf).digest()
    left, sibling = 1 << ((size - 1).bit_length() - 1), bytes.fromhex(path[-1])
    if index < left:
        return sha256(b"\x01" + merkle_root(leaf, index, left, path[:-1]) + sibling).digest()
    return sha256(
        b"\x01" + sibling + merkle_root(leaf, index - left, size - left, path[:-1])
    ).digest()


def check_proof(proof, root, hashes, keys):
    tree, checkpoint = json.loads(proof["tree"]), json.loads(proof["closing"])
    top = merkle_root(proof["tree"].encode(), proof["index"], checkpoint["trees"], proof["path"])
    is_included = (top.hex(), root) == (checkpoint["merkle_root"], tree["root"])
    require(is_included, "the tree is not in the checkpoint")
    covered = hashes[: tree["events"]]
    require(digest(covered) == tree["digest"], "the tree has changed since the checkpoint")
    if keys:
        check_signature(proof["closing"], keys, "the checkpoint")
    print(f"{len(covered)} events are in the checkpoint with the Merkle root {top.hex()}.")


def check(file, keys):
    lines = list(filter(None, Path(file).read_text("utf-8-sig").split("\n")))
    header, *events, closing = parsed = list(map(json.loads, lines))
    require(
        [json.dumps(each, separators=(",", ":")) for each in parsed] == lines,
        "a line was rewritten",
    )
    require((header["retinue"], header["version"]) == ("evidence", 1), "the header is unknown")
    hashes = list(checked_hashes(events, header["root"]))
    places = [f"{event['position']} {each}" for event, each in zip(events, hashes, strict=True)]
    sums = len(events), f"{events[-1]['position']}-{digest(places)}", digest(lines[:-1])
    claimed = closing["events"], closing["digest"], closing["sha256"]
    require(claimed == sums, "the closing line does not match the other lines")
    require(header["signed"] == bool(closing["signature"]), "a signature was removed or added")
    if keys:
        check_signature(lines[-1], keys, "the file")
    if header["checkpoint"]:
        check_proof(header["checkpoint"], header["root"], hashes, keys)
    which = f"{len(events)} events" if header["whole"] else f"only the first {len(events)} events"
    signed = "signed with a given key" if keys else "no signature was checked"
    print(f"OK: {which} of the tree {header['root']}, {signed}. Digest: {closing['digest']}")


def main(file=None, *keys):
    require(file, "give the evidence file, and then the public keys that you trust")
    try:
        check(file, keys)
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        require(False, f"the file cannot be checked: {error!r}")


if __name__ == "__main__":
    main(*sys.argv[1:])
