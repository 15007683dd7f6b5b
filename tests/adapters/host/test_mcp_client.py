"""Tests the MCP client against servers on stdio and HTTP."""

import asyncio
import json
import os
import signal
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

from retinue.adapters.host import mcp_session
from retinue.adapters.host.mcp import connect
from retinue.adapters.host.placeholders import Placeholders
from retinue.adapters.host.processes import environment, reap, run
from retinue.domain.errors import MissingDependency, RetinueError
from retinue.domain.values.messages import REDACTED, Media
from retinue.domain.values.tools import TOOL_NAME, McpServer, RemoteTool
from retinue.engine.ports import Confinement, ToolOutput
from support.mcp_server import http_server, stdio_server
from support.script import eventually

pytestmark = pytest.mark.contract("AUTH-7")

SECRET = 'open"sesame'
# A server from before `server/discover`. It lists the pages in pages.json, and a call's arguments
# are its result.
OLD_SERVER = """
import json, os, sys, time
pages = json.load(open("pages.json"))
def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
print("Welcome!", flush=True)
for request in map(json.loads, sys.stdin):
    method, params = request["method"], request.get("params", {})
    if method == "initialize":
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                  "serverInfo": {"name": "old", "version": "1"}}
    elif method == "tools/list":
        page = int(params.get("cursor", 0))
        result = {"tools": [{"name": tool, "description": "x" * 5000,
                             "inputSchema": {"type": "object"}} if isinstance(tool, str) else tool
                            for tool in pages[page]]}
        result |= {"nextCursor": str(page + 1)} if pages[page + 1:] else {}
    elif method == "tools/call":
        result = params["arguments"]
        for step in range(result.pop("steps", 0)):
            time.sleep(0.05)
            send(method="notifications/progress",
                 params={"progressToken": params["_meta"]["progressToken"], "progress": step})
    elif "id" in request:
        send(id=request["id"], error={"code": -32601, "message": "unknown"})
        continue
    else:
        continue
    send(id=request["id"], result=result)
"""


@pytest.fixture
async def site(tmp_path, monkeypatch, capfd, caplog):
    """Afterwards no process or task is left, and nothing was printed or logged."""
    monkeypatch.setenv("SHOP_TOKEN", SECRET)
    site = Confinement(tmp_path, token=f"mcp-{os.getpid()}", env=("ALLOWED",))
    yield site
    assert await reap(site.token) == 0
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert capfd.readouterr() == ("", "")
    assert not caplog.get_records("call")


def shell(script, **fields):
    return McpServer(name="odd", command=("bash", "-c", script), **fields)


def old_server(site, *pages):
    (site.workspace / "pages.json").write_text(json.dumps(pages))
    return McpServer(name="old", command=(sys.executable, "-c", OLD_SERVER))


async def hanging(connection, site):
    call = asyncio.create_task(connection.call("hang", {}))
    marker = site.workspace / "hanging"
    return call, int(await eventually(lambda: marker.exists() and marker.read_text()))


async def works(connection, site):
    call, _ = await hanging(connection, site)
    sums = [connection.call("add", {"a": a, "b": 1}) for a in range(3)]
    assert [each.text for each in await asyncio.gather(*sums)] == ["1", "2", "3"]
    call.cancel()
    await eventually(lambda: not (site.workspace / "hanging").exists())
    with pytest.raises(RetinueError, match="it broke"):
        await connection.call("fail", {})
    await connection.call("note", {"text": "hello"})
    assert (site.workspace / "notes.txt").read_text() == "hello\n"
    assert connection.alive


@pytest.mark.contract("ISO-3")
async def test_a_stdio_server_serves_any_task_in_a_scrubbed_environment(site, monkeypatch):
    monkeypatch.setenv("ALLOWED", "yes")
    server = stdio_server(env={"GIVEN": "say ${SHOP_TOKEN}", "ELSE": "${NOT_SET:-usual}"})
    connection = await asyncio.create_task(connect(server, site))
    add, note, env, *_ = connection.tools
    assert (add.name, add.mcp) == ("mcp__calc__add", RemoteTool(server="calc", name="add"))
    assert (add.effect, note.effect, env.effect) == ("read", "execute", "execute")
    assert (note.idempotent, env.idempotent) == (False, True)
    assert add.parameters["required"] == ["a", "b"]
    assert all(tool.needs_approval for tool in connection.tools)
    await works(connection, site)
    seen = {"ALLOWED": "yes", "SHOP_TOKEN": "unset", "GIVEN": f"say {REDACTED}", "ELSE": "usual"}
    assert {name: (await connection.call("env", {"name": name})).text for name in seen} == seen

    call, _ = await hanging(connection, site)
    await asyncio.gather(connection.close(), connection.close())
    assert not connection.alive
    for late in (call, connection.call("add", {})):
        with pytest.raises(RetinueError, match="closed"):
            await late


async def test_silence_fails_one_call_and_death_fails_them_all(site, monkeypatch):
    connection = await connect(stdio_server(), site)
    call, pid = await hanging(connection, site)
    monkeypatch.setattr(mcp_session, "SILENCE_SECONDS", 0.05)
    with pytest.raises(RetinueError, match="silent"):
        await connection.call("hang", {})
    assert connection.alive
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(RetinueError, match="exited with status -9"):
        await call
    assert not connection.alive
    await connection.close()


async def test_an_http_server_serves_until_it_dies(site):
    with http_server(site.workspace) as (url, process):
        connection = await connect(McpServer(name="calc", url=url), site)
        await works(connection, site)
        call, _ = await hanging(connection, site)
        await connection.close()
        with pytest.raises(RetinueError, match="closed"):
            await call
        await eventually(lambda: not (site.workspace / "hanging").exists())

        connection = await connect(McpServer(name="calc", url=url), site)
        call, _ = await hanging(connection, site)
        process.kill()
        with pytest.raises(RetinueError, match="is gone"):
            await call
    assert not connection.alive
    await connection.close()


async def test_a_port_that_is_closed_or_silent_is_refused(site):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{port.getsockname()[1]}/"
        with pytest.raises(MissingDependency, match="ConnectError"):
            await connect(McpServer(name="web", url=url), site)
        port.listen()
        with pytest.raises(MissingDependency, match=r"no tools within|Timeout"):
            await connect(McpServer(name="web", url=url, timeout=0.2), site)


async def test_an_http_refusal_gives_its_status_but_not_what_was_filled_in(site):
    heard = []

    class Refuser(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            heard.append((self.path, self.headers["Authorization"]))
            error = {"code": 1, "message": " ".join(heard[-1])}
            self.send_response(401)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": None, "error": error}).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Refuser) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{http.server_port}/${{SHOP_TOKEN}}"
        server = McpServer(name="web", url=url, headers={"Authorization": "Bearer ${SHOP_TOKEN}"})
        with pytest.raises(MissingDependency, match="HTTP status 401") as refusal:
            await connect(server, site)
        http.shutdown()
    assert heard[0] == ("/open%22sesame", f"Bearer {SECRET}")
    assert f"/{REDACTED} Bearer {REDACTED}" in str(refusal.value)


@pytest.mark.contract("AUTH-8")
@pytest.mark.parametrize(
    ("server", "cause"),
    [
        (McpServer(name="odd", command=("./nothing",)), "nothing cannot be started"),
        (
            shell("seq 500000 >&2; echo $K >&2; exit 3", env={"K": "${SHOP_TOKEN}"}),
            "3\n.*500000\n.RED",
        ),
        (shell("echo '${SHOP_TOKEN}'; sleep 60 &"), r"status 0\n.*not MCP: \[REDACTED\]"),
        (shell("yes junk"), "does not speak MCP.*junk"),
        (shell("cat /dev/zero"), "more than 16 MiB"),
        (shell("sleep 60", timeout=0.2), "no tools within 0.2 s"),
        (shell("sleep 60", timeout=0.0001), "no tools within"),
        (shell("true", env={"K": "${NOT_SET}"}), "NOT_SET is not set"),
    ],
)
async def test_a_server_that_does_not_come_up_is_refused_with_the_cause(site, server, cause):
    with pytest.raises(MissingDependency, match=f"(?s)server odd .*{cause}") as refusal:
        await connect(server, site)
    assert len(str(refusal.value)) < 4096


@pytest.mark.contract("AUTH-8")
async def test_without_the_extra_the_error_says_how_to_install_it(site, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(MissingDependency, match=r"pip install 'retinue\[mcp\]'"):
        await connect(stdio_server(), site)


@pytest.mark.contract("ISO-2")
async def test_a_cancelled_connect_ends_the_servers_tree_and_nothing_else(site):
    env = environment((), site.token)
    await run(["bash", "-c", "sleep 60 &"], cwd=None, env=env, timeout=30, limit=100)
    script = "env -i setsid sleep 60 & echo $! >new; mv new pid; sleep 60"
    connecting = asyncio.create_task(connect(shell(script), site))
    await eventually((site.workspace / "pid").exists)
    connecting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await connecting
    assert not psutil.pid_exists(int((site.workspace / "pid").read_text()))
    assert await reap(site.token) == 1


async def test_every_page_is_listed_under_names_that_fit_and_differ(site):
    odd = ["a.b", "a_b", "a b", "c.d", "x" * 80, "x" * 81]
    names = []
    for first in (odd, odd[::-1]):
        connection = await connect(old_server(site, first, [], list(map(str, range(600)))), site)
        await connection.close()
        names.append({tool.mcp.name: tool.name for tool in connection.tools})
    assert names[0] == names[1]
    assert len(set(names[0].values())) == 500
    assert all(map(TOOL_NAME.fullmatch, names[0].values()))
    assert (names[0]["a_b"], names[0]["c.d"]) == ("mcp__old__a_b", "mcp__old__c_d")
    aliases = {tool.mcp.name: tool.mcp.aliases for tool in connection.tools}
    assert (aliases["a_b"], aliases["c.d"]) == ((), ("mcp__old__c.d",))
    assert (aliases["a.b"], aliases["x" * 80]) == (("mcp__old__a.b",), ("mcp__old__" + "x" * 80,))
    assert len(connection.tools[0].description) == 4096
    with pytest.raises(MissingDependency, match="offers no tools"):
        await connect(old_server(site, []), site)


async def test_any_result_becomes_text_and_files_and_progress_is_not_silence(site, monkeypatch):
    connection = await connect(old_server(site, ["echo"]), site)
    image = {"type": "image", "data": "cnll", "mimeType": "image/png"}
    file = {"type": "resource", "resource": {"uri": "file:///a", "text": "within"}}
    assert await connection.call("echo", {"content": [image, file]}) == ToolOutput(
        "[image: image/png]\nwithin", (Media(media_type="image/png", data=b"rye"),)
    )
    notes = {"uri": "file:///a", "mimeType": "text/plain", "blob": "cnll"}
    blob = {"content": [{"type": "resource", "resource": notes}]}
    assert await connection.call("echo", blob) == ToolOutput("rye")
    structured = {"content": [], "structuredContent": {"a": 1}}
    assert await connection.call("echo", structured) == ToolOutput('{"a": 1}')
    with pytest.raises(RetinueError, match="not valid MCP"):
        await connection.call("echo", {"content": 1})
    monkeypatch.setattr(mcp_session, "SILENCE_SECONDS", 0.8)
    assert await connection.call("echo", {"content": [], "steps": 20}) == ToolOutput("")
    await connection.close()


@pytest.mark.contract("MOD-7")
async def test_a_malformed_tool_costs_only_that_tool(site, caplog):
    deep = {"type": "object"}
    for _ in range(40):
        deep = {"type": "object", "properties": {"inner": deep}}
    mended = [
        {"name": "untyped", "inputSchema": {"anyOf": [{"type": "object"}]}},
        {"name": "odd_output", "inputSchema": {"type": "object"}, "outputSchema": 7},
    ]
    malformed = [
        {"name": "no_schema"},
        {"name": "text", "inputSchema": {"type": "string"}},
        {"name": "deep", "inputSchema": deep},
        {"inputSchema": {"type": "object"}},
        None,
    ]
    connection = await connect(old_server(site, [*malformed, "good", *mended]), site)
    await connection.close()
    assert [tool.mcp.name for tool in connection.tools] == ["good", "untyped", "odd_output"]
    assert len(caplog.messages) == len(malformed)
    assert "The tool no_schema of the MCP server old" in caplog.messages[0]
    caplog.clear()


@pytest.mark.contract("GRD-6")
@pytest.mark.parametrize(
    ("text", "key", "is_hidden"),
    [
        ("${VALUE}/menu.md", "PLACE", False),
        ("--root=${VALUE}", "", False),
        ("${VALUE}", "X-Tenant", False),
        ("${VALUE}", "API_KEY", True),
        ("${VALUE}", "--token", True),
        ("Bearer ${VALUE}", "Authorization", True),
        ("Authorization: Bearer ${VALUE}", "--header", True),
        ('{"Authorization": "Bearer ${VALUE}"}', "HEADERS", True),
        ("https://example.com/?api_key=${VALUE}", "", True),
        ("postgres://shop:${VALUE}@db", "URL", True),
    ],
)
def test_a_variable_is_hidden_only_if_it_is_used_as_a_credential(monkeypatch, text, key, is_hidden):
    monkeypatch.setenv("VALUE", "rye-and-spelt")
    placeholders = Placeholders()
    assert placeholders.fill(text, key) == text.replace("${VALUE}", "rye-and-spelt")
    assert placeholders.hide("rye-and-spelt") == (REDACTED if is_hidden else "rye-and-spelt")


@pytest.mark.contract("GRD-6", "LOG-9")
@pytest.mark.parametrize(
    ("value", "is_hidden"),
    [
        ("https://hooks.example.com/services/T0/B0/a1B2c3D4e5F6g7H8i9J0k1L2", True),
        ("https://public@errors.example.com/1", True),
        ("host=db user=shop password=plum-velvet", True),
        ("https://api.example.com/v2/bakery", False),
        ("/nix/store/a1b2c3d4e5f6g7h8i9j0k1l2-bakery", False),
    ],
)
def test_a_variable_is_hidden_if_its_value_holds_a_credential(monkeypatch, value, is_hidden):
    monkeypatch.setenv("VALUE", value)
    placeholders = Placeholders()
    assert (placeholders.hide(placeholders.fill("${VALUE}")) == REDACTED) == is_hidden
