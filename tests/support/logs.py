"""Copies, rewrites and imports the sample logs of other agent programs, in tests/data/logs."""

import io
import json
import shutil
import sys
from pathlib import Path

import zstandard

import retinue
from retinue.cli import import_processes, main
from retinue.cli.import_logs import import_paths
from retinue.engine.importing import trees

SAMPLES = Path(__file__).parents[1] / "data/logs"
CASES = sorted(str(file.parent.relative_to(SAMPLES)) for file in SAMPLES.glob("*/*/expected.json"))


def expected(case):
    """Returns the agents that importing the sample should give, by external id."""
    agents = json.loads((SAMPLES / case / "expected.json").read_text())["agents"]
    return {agent["external_id"]: agent for agent in agents}


def found(store):
    """Verifies the store, and returns its agents in the same form as `expected`."""
    with retinue.read(store) as reader:
        assert reader.verify().problems == ()
        rows = reader.agents()
    names = {row.id: row.external_id for row in rows}
    assert len(set(names.values())) == len(rows)
    counts = ("input_tokens", "cache_read_tokens", "output_tokens")
    return {
        row.external_id: {
            "external_id": row.external_id,
            "parent_external_id": names.get(row.parent_id),
            "status": row.status,
            "usage": {name: getattr(row.usage, name) for name in counts},
        }
        for row in rows
    }


def imported(store, *paths):
    return import_paths(paths, store)


def copy_of(case, folder):
    """Copies a sample, and returns its log files in the order of `expected` (the root first)."""
    shutil.copytree(SAMPLES / case, folder, dirs_exist_ok=True)
    files = list(folder.rglob("*.jsonl*"))
    return [
        next(file for file in files if name in file.name or name == file.parent.name)
        for name in expected(case)
    ]


def lines_of(file):
    data = file.read_bytes()
    if file.suffix == ".zstd":
        reader = zstandard.ZstdDecompressor().stream_reader(
            io.BytesIO(data), read_across_frames=True
        )
        data = reader.read()
    return data.splitlines(keepends=True)


def write_lines(file, lines):
    """Writes the lines to the file. In a compressed file, each line gets its own zstd frame."""
    file.write_bytes(b"".join(map(zstandard.compress, lines) if file.suffix == ".zstd" else lines))


def records_of(file):
    return [json.loads(line) for line in lines_of(file)]


def write_records(file, records):
    write_lines(file, [json.dumps(record).encode() + b"\n" for record in records])


def in_two_processes(*arguments):
    """Runs the command with a share for each tree, and with two processes on any machine."""
    trees.SHARE_BYTES, import_processes._cores = 1, lambda: 2
    sys.argv = ["retinue", *arguments]
    main()
