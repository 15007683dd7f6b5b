"""A JSON-RPC program that plays a script: for each method, the messages that it sends.

A message without a method is the response. After one with an id it waits for the client's answer.
All that it hears is appended to the script's file name plus `.heard`.
"""

import json
import sys
from pathlib import Path


def stand_in(folder, script):
    (file := folder / "script.json").write_text(json.dumps(script))
    return [sys.executable, "-I", "-S", __file__, str(file)]


def heard(folder):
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
