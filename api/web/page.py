"""Assembles the viewer's HTML, scripts and styles into one document.

The document's Content Security Policy allows only its own script and style.
"""

import re
from base64 import b64encode
from dataclasses import dataclass
from hashlib import sha256
from importlib.resources import files
from string import Template

# Each module must come after the modules that it imports.
_MODULES = (
    "dom",
    "words",
    "texts",
    "spending",
    "log",
    "moment",
    "agent_list",
    "address",
    "server",
    "embedded",
    "loader",
    "axis",
    "palette",
    "theme",
    "listing",
    "row",
    "tree",
    "search",
    "painting",
    "timeline",
    "slider",
    "summary",
    "fetched",
    "pane",
    "lines",
    "transcript",
    "streaming",
    "authority",
    "cost",
    "team",
    "heading",
    "inspector",
    "keys",
    "viewer",
)
_STYLES = ("theme", "frame", "board", "search", "inspector")
_IMPORT = re.compile(r'^import [^;]* from "\./\w+\.js";\n', re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Page:
    """The viewer's HTML and its Content Security Policy."""

    html: str
    policy: str


def page(packed: bytes | None = None) -> Page:
    """Builds the page.

    With `packed`, the page embeds that gzipped data and needs no server. Otherwise, the page
    requests its data from the server that sent it.
    """
    # A file:// page cannot import modules, so the modules are joined into one script. They
    # therefore share their top-level names.
    script = "\n".join(_IMPORT.sub("", _asset(f"{name}.js")) for name in _MODULES)
    style = "\n".join(_asset(f"{name}.css") for name in _STYLES)
    policy = "; ".join(
        (
            "default-src 'none'",
            f"script-src {_hash(script)}",
            f"style-src {_hash(style)}",
            "img-src data:",
            "connect-src " + ("'self'" if packed is None else "'none'"),
            "base-uri 'none'",
            "form-action 'none'",
            "require-trusted-types-for 'script'",
        )
    )
    html = Template(_asset("viewer.html")).substitute(
        policy=policy, style=style, script=script, data=b64encode(packed or b"").decode()
    )
    return Page(html, policy)


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
