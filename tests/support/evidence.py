"""Makes trees to export, forges evidence files by the documented rules, and reads such files."""

import asyncio
import json
import os
import runpy
import signal
import sys
from contextlib import closing, contextmanager
from hashlib import sha256
from itertools import count

import retinue
from retinue.adapters.evidence.opening import to_export
from retinue.adapters.evidence.signing import generate_key
from retinue.adapters.exporters.spans import Tracer
from retinue.adapters.store.sql import SqlStore
from retinue.cli import main
from retinue.handles import archiving
from retinue.projections.analytics.fold import Tabulation
from retinue.projections.tables import log_rows
from retinue.testing import Reply, ScriptedModel, call
from retinue.web.standalone import write_html
from support.docs import PROJECT

_SCRIPT = runpy.run_path(str(PROJECT / "docs/examples/check_evidence.py"))


@retinue.tool(effect="write", needs_approval=True)
async def refund(command: str) -> str:
    """Refunds an order."""
    return "Refunded \u2028\U0001f35e."


def respond(request):
    asked, usage = request.messages[0].text, retinue.Usage(100, 10, 0, 7, 0.25)
    if request.step:
        return Reply(f"Done: {asked}", usage=usage)
    if request.label == "clerk":
        return Reply([call("refund", command="pay 10")], usage=usage)
    return Reply([call("subagent", description="clerk", prompt=asked)], usage=usage)


async def approver(request):
    return True


approver.name = "on-call"


def open_shop(store):
    return retinue.open(store, model=ScriptedModel(respond), tools=[refund], approver=approver)


async def fill_shop(store, *names):
    """Gives each name a tree with an approved call, all at once. Returns the roots' ids by name."""

    async def serve(name):
        await (root := await engine.root(name)).run(f"Order of {name}.")
        return name, root.id

    async with open_shop(store) as engine:
        return dict(await asyncio.gather(*map(serve, names)))


def killed_at_step(step, *arguments):
    """Runs a command in small batches, and kills the process at that step which touches a disk."""
    steps = count(1)

    def die_if_due():
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def with_kills(function):
        def counted(*given):
            die_if_due()
            function(*given)
            die_if_due()

        return counted

    archiving.TREES_IN_A_BATCH, sys.argv = 3, ["retinue", *arguments]
    os.fsync = with_kills(os.fsync)
    for name in ("blank", "forget", "scrub"):
        setattr(SqlStore, name, with_kills(getattr(SqlStore, name)))
    main()


def new_key(path):
    """Returns the paths of a new private key and of its public half."""
    return path, generate_key(path)[0]


def passes_retinue(path, public_key=None):
    try:
        with retinue.read(path) as reader:
            return reader.verify(public_key=public_key).ok
    except (retinue.Damaged, retinue.StoreUnavailable):
        return False


def passes_the_script(path, public_key=None):
    try:
        _SCRIPT["main"](str(path), *([str(public_key)] if public_key else []))
    except SystemExit:
        return False
    return True


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_lines(path, lines):
    path.write_text("".join(f"{compact(line)}\n" for line in lines))
    return path


def digest(lines):
    return sha256("".join(f"{line}\n" for line in lines).encode()).hexdigest()


def with_body(event, change):
    """Returns an event's line, after `change` has edited its body. The hash stays as it was."""
    state = json.loads(event["state"])
    change(state["data"])
    return event | {"state": compact(state)}


def with_fresh_hashes(lines):
    """Numbers and hashes the lines again, as a forger would. The signature cannot be renewed."""
    header, *events, last = lines
    latest, forged, places = {}, [], []
    for position, event in zip(sorted(each["position"] for each in events), events, strict=True):
        envelope, _, rest = event["state"].partition(',"hash":"')
        version, previous = latest.get(event["stream"], (0, ""))
        body = sha256(rest[64 + len('","data":') : -1].encode()).hexdigest()
        link = [previous, event["stream"], str(version + 1), event["type"], envelope, body]
        fresh = sha256("\n".join(link).encode()).hexdigest()
        latest[event["stream"]] = version + 1, fresh
        state = f'{envelope},"hash":"{fresh}{rest[64:]}'
        forged.append(event | {"position": position, "version": version + 1, "state": state})
        places.append(f"{position} {fresh}")
    sums = {
        "events": len(forged),
        "digest": f"{forged[-1]['position']}-{digest(places)}",
        "sha256": digest(map(compact, (header, *forged))),
    }
    return [header, *forged, last | sums]


def read_in_every_way(path):
    """Runs all that reading commands run on a file. Only deliberate refusals are passed over."""
    with _refusal_allowed(), retinue.read(path) as reader:
        calls = [reader.verify, reader.replay, reader.approvals, lambda: list(reader.events())]
        calls += [lambda: reader.replay(policy=retinue.Policy(deny=["Bash(rm *)"]))]
        methods = (reader.transcript, reader.request, reader.cite, reader.changes, reader.team)
        for row in reader.agents():
            calls += [lambda id=row.id, method=method: method(id) for method in methods]
            calls += [lambda id=row.id: reader.explain(id, 0)]
        calls += [lambda: reader.at(2**40).close(), lambda: _tabulate(path)]
        calls += [lambda: write_html(str(path), path.with_suffix(".html"))]
        for each in calls:
            with _refusal_allowed():
                each()


@contextmanager
def _refusal_allowed():
    try:
        yield
    except retinue.RetinueError as error:
        assert error.__cause__ is None, "only the last resort of `EvidenceStore.reading` caught it"


def _tabulate(path):
    with to_export(str(path), None) as store, closing(Tracer(store, "content").spans(0)) as spans:
        tabulation = Tabulation(store)
        for row in log_rows(store):
            list(tabulation.settled(row))
        list(tabulation.current(None))
        list(spans)
