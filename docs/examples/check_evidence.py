"""Checks an evidence file without Retinue. It needs only Python and OpenSSL 3.

python check_evidence.py FILE [PUBLIC_KEY]
"""

import json
import re
import subprocess
import sys
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory


def require(holds, problem):
    if not holds:
        sys.exit(f"FAILED: {problem}")


def digest(lines):
    return sha256("".join(f"{line}\n" for line in lines).encode()).hexdigest()


def check_signature(line, key, what):
    parts = re.fullmatch(r'(.*),"signature":"([0-9a-f]{128})"}', line)
    require(parts, f"{what} is not signed")
    with TemporaryDirectory() as folder:
        Path(folder, "message").write_text(parts[1], "utf-8")
        Path(folder, "signature").write_bytes(bytes.fromhex(parts[2]))
        command = ["openssl", "pkeyutl", "-verify", "-rawin", "-pubin", "-inkey", key]
        command += ["-in", f"{folder}/message", "-sigfile", f"{folder}/signature"]
        done = subprocess.run(command, capture_output=True, text=True)
    require(done.returncode == 0, f"{what} fails its signature: {done.stdout}{done.stderr}")


def checked_hashes(events):
    latest = {}
    for number, event in enumerate(events, 2):
        envelope, _, rest = event["state"].partition(',"hash":"')
        claimed, body = rest[:64], sha256(rest[64 + len('","data":') : -1].encode()).hexdigest()
        version, previous = latest.get(event["stream"], (0, ""))
        link = [previous, event["stream"], str(version + 1), event["type"], envelope, body]
        is_linked = sha256("\n".join(link).encode()).hexdigest() == claimed
        require(is_linked and event["version"] == version + 1, f"line {number} breaks its chain")
        latest[event["stream"]] = version + 1, claimed
        yield claimed


def merkle_root(leaf, index, size, path):
    if size == 1:
        return sha256(b"\x00" + leaf).digest()
    left, sibling = 1 << ((size - 1).bit_length() - 1), bytes.fromhex(path[-1])
    if index < left:
        return sha256(b"\x01" + merkle_root(leaf, index, left, path[:-1]) + sibling).digest()
    return sha256(
        b"\x01" + sibling + merkle_root(leaf, index - left, size - left, path[:-1])
    ).digest()


def check(file, key=None):
    *lines, last = filter(None, Path(file).read_text("utf-8-sig").split("\n"))
    header, *events = map(json.loads, lines)
    hashes, closing = list(checked_hashes(events)), json.loads(last)
    require(closing.get("sha256") == digest(lines), "the closing line does not match the others")
    places = [f"{event['position']} {each}" for event, each in zip(events, hashes, strict=True)]
    counted = len(events), f"{events[-1]['position']}-{digest(places)}"
    require((closing["events"], closing["digest"]) == counted, "the count or the digest is wrong")
    if key:
        check_signature(last, key, "the file")
    if proof := header["checkpoint"]:
        tree, checkpoint = json.loads(proof["tree"]), json.loads(proof["closing"])
        root = merkle_root(
            proof["tree"].encode(), proof["index"], checkpoint["trees"], proof["path"]
        )
        require(root.hex() == checkpoint["merkle_root"], "the tree is not in the checkpoint")
        require(digest(hashes[: tree["events"]]) == tree["digest"], "the tree has changed since")
        if key:
            check_signature(proof["closing"], key, "the checkpoint")
        print(f"{tree['events']} events are in the checkpoint with the Merkle root {root.hex()}.")
    signed = "signed with that key" if key else "no signature was checked"
    print(f"OK: {len(events)} events, {signed}. Digest: {closing['digest']}")


def main(*arguments):
    try:
        check(*arguments)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        require(False, f"the file is malformed ({error!r})")


if __name__ == "__main__":
    main(*sys.argv[1:])
