"""Extracts the sender and the total from each document in a folder, and prints them as JSON lines.

If the program is killed, run it again: it does not repeat the documents that it has finished.
DOLLARS is the cost cap for the whole batch.

RETINUE_MODEL=anthropic:claude-sonnet-5-5 python batch.py FOLDER DOLLARS
"""

import asyncio
import json
import mimetypes
import os
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import retinue


@dataclass
class Filing:
    sender: str
    total: float


def prompts(folder):
    """Yields a key and a prompt for each file. A file is read only when its child can start."""
    for name in sorted(path.name for path in folder.iterdir()):
        kind, _ = mimetypes.guess_type(name)
        if kind in ("application/pdf", "image/jpeg", "image/png"):
            yield name, ["File this.", retinue.Attachment((folder / name).read_bytes(), kind)]
        else:
            yield name, ["File this.", (folder / name).read_text("utf-8-sig", "replace")]


async def main(folder, dollars):
    async with retinue.open("batch.db", model=os.environ["RETINUE_MODEL"]) as engine:
        lead = await engine.root("nightly", budget=retinue.Budget(max_cost_usd=dollars))
        # A document that the cost cap cut short counts as failed. `retry_failed` lets you finish
        # such documents by running the program again with a higher cap.
        results = lead.delegate_many(prompts(folder), 30, output_type=Filing, retry_failed="resume")
        async for name, result in results:
            filing = asdict(result.structured) if result.structured else None
            print(json.dumps({"name": name, "filing": filing, "error": result.error_code}))


if __name__ == "__main__":
    try:
        asyncio.run(main(Path(sys.argv[1]), float(sys.argv[2])))
    except retinue.RetinueError as error:
        sys.exit(f"Stopped: {error}")
