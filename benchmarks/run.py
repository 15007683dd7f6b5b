"""Measures delegations a second in Retinue and its peers, and prints Markdown."""

import argparse
import os
import platform
import sqlite3
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil
import psycopg
import workload

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))

from support.postgres import Cluster  # noqa: E402
from support.proxy import Proxy  # noqa: E402

SYSTEMS = {"retinue": "Retinue", "dbos": "DBOS", "langgraph": "LangGraph", "sqlite": "Raw inserts"}
PEERS = ("dbos", "langgraph")
LEAD = "**Retinue / faster peer**"
STORES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}
MEASURE = "import sys, with_{} as it; print(it.measure(sys.argv[1], *map(int, sys.argv[2:])))"
TABLE_BYTES = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"


@dataclass(frozen=True)
class Case:
    system: str
    store: str
    children: int
    concurrency: int
    jitter: bool = False
    # The milliseconds that a proxy adds to each round trip to PostgreSQL.
    round_trip: int = 0


@dataclass(frozen=True)
class Figures:
    """The time and the storage that one delegation takes."""

    seconds: float
    stored_bytes: float


def main() -> None:
    options = parse_options()
    columns = [(each, False) for each in options.concurrency] + [(max(options.concurrency), True)]
    compared = [
        Case(system, store, options.children, concurrency, jitter)
        for store, (concurrency, jitter), system in product(
            options.stores, columns, options.systems
        )
        if system != "sqlite" or (store, jitter) == ("sqlite", False)
    ]
    distant = [
        Case(system, "postgres", options.children, max(options.concurrency), round_trip=round_trip)
        for round_trip, system in product(options.round_trips, options.systems)
        if system != "sqlite" and "postgres" in options.stores
    ]
    scaled = [
        Case("retinue", "sqlite", options.children * factor, max(options.concurrency))
        for factor in (1, workload.SCALE)
        if "retinue" in options.systems and "sqlite" in options.stores
    ]
    versions = [f"Python {platform.python_version()}", f"SQLite {sqlite3.sqlite_version}"]
    versions += [f"{SYSTEMS[name]} {version(name)}" for name in options.systems if name != "sqlite"]
    with ExitStack() as stack:
        cluster = Cluster(durable=True)
        if "postgres" in options.stores:
            stack.enter_context(cluster)
            with psycopg.connect(cluster.new_database()) as connection:
                versions.append(f"PostgreSQL {connection.info.parameter_status('server_version')}")
        cases = list(dict.fromkeys(compared + distant + scaled))
        figures = measure_in_rounds(cases, options.rounds, cluster)

    print(f"Delegations a second: {options.children:,} children, median of {options.rounds}.\n")
    print_comparison({case: figures[case] for case in compared}, options.concurrency)
    if distant:
        print(f"PostgreSQL, {distant[0].concurrency} at a time, by the time of a round trip.\n")
        print_round_trips({case: figures[case] for case in distant}, options.round_trips)
    if scaled:
        print(f"Retinue on SQLite, {scaled[0].concurrency} at a time.\n")
        print_table(
            ["Children", "Microseconds a delegation"],
            ([f"{case.children:,}", f"{figures[case].seconds * 1e6:,.0f}"] for case in scaled),
        )
    print(f"{hardware()}.\n{', '.join(versions)}.")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--children", type=positive, default=workload.CHILDREN)
    parser.add_argument("--rounds", type=positive, default=5)
    parser.add_argument("--stores", nargs="+", choices=STORES, default=list(STORES))
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--concurrency", nargs="+", type=positive, default=workload.CONCURRENCIES)
    parser.add_argument(
        "--round-trips", nargs="+", type=int, default=workload.ROUND_TRIPS_MS, metavar="MS"
    )
    options = parser.parse_args()
    if "postgres" in options.stores and not Cluster.available():
        parser.error("PostgreSQL is not installed: install it, or pass --stores sqlite")
    return options


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def measure_in_rounds(cases: list[Case], rounds: int, cluster: Cluster) -> dict[Case, Figures]:
    """Measures every case once in each round, and returns the medians.

    The cases are interleaved so that a period in which the machine is slow affects all of them.
    """
    samples = defaultdict(list)
    for number, case in product(range(1, rounds + 1), cases):
        with fresh_store(case.store, cluster, case.round_trip) as store:
            sample = measure(case, store)
        samples[case].append(sample)
        print(f"Round {number}: {case}: {1 / sample.seconds:,.0f} a second", file=sys.stderr)
    return {
        case: Figures(median(s.seconds for s in taken), median(s.stored_bytes for s in taken))
        for case, taken in samples.items()
    }


@contextmanager
def fresh_store(kind: str, cluster: Cluster, round_trip: int = 0) -> Iterator[str]:
    if kind == "postgres" and round_trip:
        with Proxy(cluster.new_database(), round_trip / 1000) as proxy:
            yield proxy.url
    elif kind == "postgres":
        yield cluster.new_database()
    else:
        with TemporaryDirectory(prefix="retinue-benchmark-") as folder:
            yield str(Path(folder, "store.db"))


def measure(case: Case, store: str) -> Figures:
    arguments = [store, str(case.children), str(case.concurrency)]
    done = subprocess.run(
        [sys.executable, "-c", MEASURE.format(case.system), *arguments],
        cwd=HERE,
        env=os.environ | {"JITTER": str(int(case.jitter))},
        stdout=subprocess.PIPE,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{case} failed.")
    seconds = float(done.stdout.split()[-1])
    return Figures(seconds / case.children, stored_bytes(store) / case.children)


def stored_bytes(store: str) -> int:
    """Returns the size of the store's tables and indexes, without the write-ahead log."""
    if workload.on_postgres(store):
        with psycopg.connect(store) as server:
            return int(server.execute(TABLE_BYTES).fetchall()[0][0])
    connection = sqlite3.connect(store)
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    connection.close()
    return Path(store).stat().st_size


def print_comparison(figures: dict[Case, Figures], concurrencies: Sequence[int]) -> None:
    rows = []
    for store, store_name in STORES.items():
        rates: dict[str, list[float]] = {}
        for system, name in SYSTEMS.items():
            row = [f for case, f in figures.items() if (case.system, case.store) == (system, store)]
            if row:
                rates[system] = [1 / f.seconds for f in row]
                cells = [f"{rate:,.0f}" for rate in rates[system]] + [""] * (system == "sqlite")
                rows.append(
                    [name, store_name, *cells, f"{median(f.stored_bytes for f in row):,.0f}"]
                )
        if ratios := leads(rates):
            rows.append([LEAD, store_name, *ratios, ""])
    heading = [*(f"{n} at a time" for n in concurrencies), f"{max(concurrencies)}, with jitter"]
    print_table(["System", "Store", *heading, "Bytes each"], rows)


def print_round_trips(figures: dict[Case, Figures], round_trips: Sequence[int]) -> None:
    rates = defaultdict(list)
    for case, measured in figures.items():
        rates[case.system].append(1 / measured.seconds)
    rows = [[SYSTEMS[name], *(f"{rate:,.0f}" for rate in row)] for name, row in rates.items()]
    if ratios := leads(rates):
        rows.append([LEAD, *ratios])
    print_table(["System", *(f"{each} ms" for each in round_trips)], rows)


def leads(rates: dict[str, list[float]]) -> list[str]:
    """Divides each of Retinue's rates by that of the faster peer, if both were measured."""
    peers = [rates[peer] for peer in PEERS if peer in rates]
    columns = zip(rates["retinue"], *peers, strict=True) if peers and "retinue" in rates else ()
    return [f"**{ours / max(theirs):.1f}x**" for ours, *theirs in columns]


def print_table(heading: list[str], rows: Iterable[list[str]]) -> None:
    for row in (heading, ["---"] * len(heading), *rows):
        print(f"| {' | '.join(row)} |")
    print()


def hardware() -> str:
    processor = platform.processor() or platform.machine()
    if (cpuinfo := Path("/proc/cpuinfo")).exists():
        names = (line for line in cpuinfo.read_text().splitlines() if line.startswith("model name"))
        processor = next(names, processor).split(": ")[-1]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = psutil.virtual_memory().total / 2**30
    return f"{processor}, {cores} cores, {memory:.0f} GiB, {platform.platform()}"


if __name__ == "__main__":
    main()
