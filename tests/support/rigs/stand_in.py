"""A scripted JSON-RPC program that stands in for an outside provider.

The script maps each method to the messages that the program sends when that method is called. A
message without a method is sent as the response. After sending a request of its own (a message with
a method and an id), the program waits for the client's answer. The program appends every line that
it reads to `script.json.heard`, beside the script.
"""

import json
import sys
from pathlib import Path


def stand_in(folder, script):
    """Writes the script to the folder, and returns the command that runs it."""
    (file := folder / "script.json").write_text(json.dumps(script))
    return [sys.executable, "-I", "-S", __file__, str(file)]


def heard(folder):
    """Returns the messages that the program has read."""
    return [json.loads(line) for line in (folder / "script.json.heard").read_text().splitlines()]


def _listen():
    for line in sys.stdin:
        with Path(f"{sys.argv[1]}.heard").open("a") as file:
            file.write(line)
        yield json.loads(line)


if __name__ == "__main__":
    script, incoming = json.loads(Path(sys.argv[1]).read_text()), _listen()
    for request in incoming:
        for message in script.get(request.get("method"), ()):
            own = "method" in message
            print(json.dumps(message if own else message | {"id": request["id"]}), flush=True)
            if own and "id" in message:
                next(incoming)
