"""The viewer's commands: `ui` and `export html`."""

from pathlib import Path
from typing import Annotated

import typer

from ..adapters.config.paths import expanded
from ..domain.errors import requiring_extra
from ..json_lines import json_line
from .display import printable
from .shared import AsJson, OnlyRoot, StoreOption, locate, note, print_json
from .text_tables import counted

Port = Annotated[
    int,
    typer.Option(
        min=0,
        max=65535,
        metavar="N",
        help="Serve the viewer on this port.  [default: any free port]",
        show_default=False,
    ),
]


def ui(port: Port = 0, store: StoreOption = None, as_json: AsJson = False) -> None:
    """Watch the agents in a browser.

    The viewer shows the agents live, or as they were at any earlier point in the log.
    """
    with requiring_extra("ui", "the viewer"):
        from ..web.server import serve

    def announce(url: str) -> None:
        if as_json:
            print(json_line({"url": url}), flush=True)
        else:
            print(url, flush=True)
            note("Open this address in a browser. Press Ctrl-C to stop the viewer.")

    serve(locate(store), port, announce)


def html(
    target: Annotated[Path, typer.Argument(metavar="TARGET", help="The HTML file to write.")],
    store: StoreOption = None,
    root: OnlyRoot = None,
    as_json: AsJson = False,
) -> None:
    """Write the viewer and the store as one HTML file.

    You can open the file in a browser without a server.
    """
    from ..web.standalone import write_html

    written = write_html(locate(store), expanded(target), root)
    if as_json:
        print_json(written)
    else:
        agents = counted(written.agents, "agent")
        print(printable(f"Wrote {agents} to {written.path} ({written.bytes:,} bytes)."))
