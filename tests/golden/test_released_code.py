"""Today's code beside the code of each release, built from its commit."""

import json
import subprocess
from dataclasses import asdict
from pathlib import Path

import pytest

import retinue
from retinue.domain.events.codec import FORMAT
from retinue.domain.versions.decision_rules import RULES
from retinue.projections.layouts import projections_version
from retinue.projections.views.event_schema import event_schema
from support import bakery
from support.golden import assert_it_passes_every_audit
from support.script import PATIENCE, wait_for
from support.stores import agents, events, sql
from support.versions import RELEASES, Version, git

pytestmark = pytest.mark.slow
BEFORE_THE_HOLD = ["lead-0", "baker-0", "paid", "baker-1", "baker-2"]


@pytest.fixture(scope="session", params=RELEASES, ids=lambda release: release.commit[:7])
def release(request, lacking):
    if git("cat-file", "-e", request.param.commit).returncode:
        lacking("The git history")
    return request.param


@pytest.fixture(scope="session")
def released(release, tmp_path_factory):
    return Version.built_from(release.commit, tmp_path_factory.mktemp("released"))


@pytest.fixture
def start(released, tmp_path):
    """Starts the released Python, with its output in the files `NAME.out` and `NAME.err`."""
    started = []

    def start(name, *arguments):
        with (
            (tmp_path / f"{name}.out").open("w") as out,
            (tmp_path / f"{name}.err").open("w") as err,
        ):
            started.append(subprocess.Popen(**released.command(*arguments), stdout=out, stderr=err))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def old_program(start, store, repository, tmp_path):
    """The released engine, once its child is held in its third model call."""
    (tmp_path / "hold").touch()
    program = start("program", bakery.__file__, store, repository)
    wait_for(lambda: effects(tmp_path) == BEFORE_THE_HOLD)
    return program


def effects(folder):
    return (folder / "effects").read_text().split() if (folder / "effects").exists() else []


async def assert_todays_code_finishes(store, repository, digest):
    (repository.parent / "hold").unlink(missing_ok=True)
    result = await bakery.bake(store, repository)
    assert (result.status, result.output) == ("completed", "Sold.")
    assert Path(result.worktrees[0].path, "bread.txt").read_text() == "rye"
    assert effects(repository.parent) == [*BEFORE_THE_HOLD, "baker-2", "lead-1"]
    assert [row.diagnostic for row in agents(store).values()] == [None, None]
    assert_it_passes_every_audit(store, digest)


def released_digest(released, store):
    return json.loads(released.cli("audit", "verify", "--json", "--store", store).stdout)["digest"]


@pytest.mark.contract("FMT-1", "FMT-2")
async def test_todays_code_finishes_what_a_release_was_killed_in(
    released, old_program, store, repository
):
    old_program.kill()
    old_program.wait()
    await assert_todays_code_finishes(store, repository, released_digest(released, store))
    assert "upgrade Retinue" in released.cli("agents", "--store", store, status=3).stderr


@pytest.mark.contract("SVC-9")
async def test_a_release_cannot_run_a_store_that_has_moved(
    released, old_program, store, repository, cli, tmp_path
):
    target = str(tmp_path / "copy.db")
    assert "has a live engine" in cli("copy", target, "--store", store, status=2).err
    digest = released_digest(released, store)
    old_program.kill()
    old_program.wait()
    cli("copy", target, "--store", store)
    assert "upgrade Retinue" in released.cli("recover", "--store", store, status=3).stderr
    await assert_todays_code_finishes(target, repository, digest)


@pytest.mark.contract("FMT-2")
@pytest.mark.parametrize("upgraded_by", ["migrate", "an engine"])
async def test_a_running_release_stops_cleanly_when_its_store_is_upgraded(
    released, old_program, start, store, repository, cli, tmp_path, upgraded_by
):
    command = ["-m", "retinue.cli"]
    worker = start("worker", *command, "worker", "--store", store)
    start("follower", *command, "events", "--follow", "--json", "--store", store)
    digest, before = released_digest(released, store), events(store)
    wait_for(lambda: "worker.started" in (tmp_path / "worker.err").read_text())
    wait_for(lambda: (tmp_path / "follower.out").read_text())

    if upgraded_by == "migrate":
        assert cli("migrate", "--json", "--store", store).json["engines"] == 2
    else:
        async with retinue.open(store):
            pass
    (tmp_path / "hold").unlink()
    assert (old_program.wait(PATIENCE), worker.wait(PATIENCE)) == (1, 3)
    for name in ("program", "worker"):
        said = (tmp_path / f"{name}.err").read_text()
        assert f"has format {FORMAT}" in said and "upgrade Retinue" in said
        assert "Traceback" not in said
    assert (events(store), sql(store, "SELECT * FROM retinue_engines")) == (before, [])

    await assert_todays_code_finishes(store, repository, digest)
    log = events(store)
    wait_for(lambda: (tmp_path / "follower.out").read_text().count("\n") == len(log))
    followed = map(json.loads, (tmp_path / "follower.out").read_text().splitlines())
    assert [each | {"commit": ""} for each in followed] == [
        asdict(event) | {"commit": ""} for event in log
    ]


@pytest.mark.contract("FMT-1")
def test_the_versions_were_raised_for_what_has_changed_since_a_release(release):
    if git("diff", "--quiet", release.commit, "--", "domain", "projections").returncode:
        assert RULES.version > release.rules
    if json.loads(git("show", f"{release.commit}:docs/event.schema.json").stdout) != event_schema():
        assert release.format < FORMAT
    # Two releases of one format share a store, and each would rebuild the other's projections.
    assert projections_version() == release.projections or release.format < FORMAT


@pytest.mark.contract("FMT-1")
def test_a_stored_type_gains_only_added_fields_unless_its_event_has_a_new_schema(release):
    """A field that is always written would change the ids and fingerprints of older stores."""

    def versions(schema):
        kinds = (each["properties"] for each in schema["oneOf"])
        return {kind["type"]["const"]: kind["schema"]["const"] for kind in kinds}

    was, now = (
        json.loads(git("show", f"{release.commit}:docs/event.schema.json").stdout),
        event_schema(),
    )
    upcast = {name for name, version in versions(was).items() if versions(now)[name] > version}
    for name, stored in was["$defs"].items():
        if name not in upcast:
            assert now["$defs"][name].get("required") == stored.get("required"), name


@pytest.mark.parametrize(
    "file", ["tests/api/surface.txt", "tests/api/json_keys.txt", "tests/golden"]
)
def test_no_line_that_a_release_had_on_file_has_changed(release, file):
    changes = git("diff", "--numstat", release.commit, "--", file, ":!*.py").stdout.splitlines()
    assert [line for line in changes if line.split()[1] != "0"] == []
