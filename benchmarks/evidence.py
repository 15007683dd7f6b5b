"""Measures evidence files, checkpoints and `retinue archive` on SQLite, and prints Markdown."""

import argparse
import asyncio
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import with_retinue
import workload
from analytics import timed
from run import positive, print_table, stored_bytes
from scale import in_a_new_process

import retinue
from retinue.testing import ScriptedModel

SAMPLES, AT_ONCE = 31, 200
# A root with this many delegations has a little over 100 events.
DELEGATIONS = 7


async def add_trees(store, trees):
    """Adds trees that have one delegation each. The tree `audited` is spread among them."""
    model, remaining = ScriptedModel(with_retinue.respond), iter(range(trees))
    async with retinue.open(store, model=model, tools=[with_retinue.look_up]) as engine:
        audited, every = await engine.root("audited"), max(trees // DELEGATIONS, 1)

        async def add_some():
            for number in remaining:
                await (await engine.root(f"tree {number}")).delegate(workload.prompt(number))
                if number % every == 0 and number < every * DELEGATIONS:
                    await audited.delegate(workload.prompt(0))

        await asyncio.gather(*(add_some() for _ in range(AT_ONCE)))


def fill(store, trees):
    asyncio.run(add_trees(store, trees))


def export_once(store, folder):
    """Times a signed export with the opening of the store, and without the start of Python."""
    (target := folder / "tree.jsonl").unlink(missing_ok=True)
    began = perf_counter()
    with retinue.read(store) as reader:
        written = reader.export_tree("audited", target, sign=folder / "key")
    return perf_counter() - began, written.events


def print_exports(stores, events, folder):
    taken = [[export_once(store, folder) for store in stores] for _ in range(SAMPLES)]
    few, many = (median(sample[size][0] for sample in taken) for size in (0, 1))
    name = f"`export tree` of {taken[0][1][1]} events"
    print_table(
        ["", *(f"Store of {count:,} events" for count in events), "Ratio"],
        [[name, f"{few * 1000:.1f} ms", f"{many * 1000:.1f} ms", f"{many / few:.2f}"]],
    )


def row(command, trees, events, seconds, peak):
    return [f"`{command}`", f"{trees:,}", f"{events:,}", f"{seconds:.1f}", f"{peak:.0f} MB"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trees", type=positive, default=100_000)
    trees = max(parser.parse_args().trees, 10 * DELEGATIONS)
    with TemporaryDirectory() as temporary:
        folder, rows, events = Path(temporary), [], []
        sign = "--sign", folder / "key"
        timed("audit", "keygen", folder / "key")
        small, medium, large = stores = [str(folder / f"{size}.db") for size in range(3)]
        for store, count in zip(stores, (DELEGATIONS, trees // 10, trees), strict=True):
            in_a_new_process(fill, store, count)
            file = f"{store}.checkpoint"
            made, *cost = timed("audit", "checkpoint", file, *sign, "--store", store)
            events.append(made["events"])
            rows.append(row("audit checkpoint", made["trees"], made["events"], *cost))
        checked, *cost = timed("audit", "verify", "--checkpoint", file, "--store", large)
        rows.append(row("audit verify --checkpoint", made["trees"], checked["events"], *cost))
        print_exports((small, large), (events[0], events[2]), folder)

        before, options = stored_bytes(medium), ("--older-than", "0s", "--yes", "--store", medium)
        done, *cost = timed("archive", folder / "archive", *sign, *options)
        assert not done["skipped"], done["skipped"]
        rows.append(row("archive", len(done["archived"]), events[1], *cost))
        print_table(["Command", "Trees", "Events", "Seconds", "Peak memory"], rows[1:])
        print(f"`archive` left {stored_bytes(medium) / before:.0%} of the store's bytes.")


if __name__ == "__main__":
    main()
