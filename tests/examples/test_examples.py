"""Tests the programs in docs/examples, with the real model client."""

import json
import subprocess
import sys

import pytest

from support.docs import EXAMPLES, run_example
from support.model_server import MODELS, Call, ModelServer, Reply


@pytest.mark.contract("APP-5", "APP-9")
@pytest.mark.parametrize("protocol", MODELS)
@pytest.mark.slow
def test_the_batch_stops_at_its_cap_and_a_higher_one_finishes_it(cli, protocol):
    (folder := cli.folder / "documents").mkdir()
    for number in range(35):
        (folder / f"{number:02}.txt").write_text("An invoice.")
    (folder / "scan.pdf").write_bytes(b"%PDF-scan")
    (folder / "photo.png").write_bytes(b"PNG-photo")
    filed = Reply([Call("structured_output", {"sender": "Mill", "total": 3})], input_tokens=10**4)
    with ModelServer(lambda seen: filed) as server:
        cli.env |= server.env | {"RETINUE_MODEL": MODELS[protocol]}
        capped = cli.fork(run_example, "batch", "documents", "0.01").wait()
        finished = cli.fork(run_example, "batch", "documents", "10").wait()
    assert (capped.status, "max_cost_usd" in capped.err, finished.status) == (1, True, 0)
    lines = [json.loads(line) for line in finished.out.splitlines()]
    assert [line["filing"] for line in lines] == [{"sender": "Mill", "total": 3}] * 37
    assert len(server.requests) == 37
    sent = "".join(str(seen.body) for seen in server.requests)
    assert (sent.count("JVBERi1zY2Fu"), sent.count("UE5HLXBob3Rv")) == (1, 1)


@pytest.mark.contract("APP-6")
@pytest.mark.slow
def test_the_crash_test_of_an_own_loop_passes():
    command = [sys.executable, "-m", "pytest", "-qc", "/dev/null", "-p", "no:cacheprovider"]
    done = subprocess.run([*command, "test_own_loop.py"], cwd=EXAMPLES, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


@pytest.mark.contract("APP-6")
def test_an_own_loop_that_is_run_again_calls_nothing_again(cli):
    def respond(seen):
        if seen.prompt == "Which flour?":
            return "Rye."
        taste = Call("subagent", {"description": "taster", "prompt": "Which flour?"})
        return [[taste], [Call("order", {"item": "rye"})], "Rye is on its way."][seen.step]

    with ModelServer(respond) as server:
        cli.env |= server.env | {"RETINUE_MODEL": MODELS["chat"]}
        runs = [cli.fork(run_example, "own_loop", "week-52", "Buy flour.").wait() for _ in "12"]
    assert [run.out for run in runs] == [
        "Ordering rye.\nRye is on its way.\n",
        "Rye is on its way.\n",
    ]
    assert len(server.requests) == 4
