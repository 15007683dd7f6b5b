"""Reads the manual's pages and code samples, and runs the programs in docs/examples."""

import re
import runpy
import sys
from pathlib import Path

PROJECT = Path(__file__).parents[2]
EXAMPLES = PROJECT / "docs/examples"


def page(name):
    return (PROJECT / name).read_text()


def samples(name, language):
    """Returns the page's code blocks that are in this language."""
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def run_example(name, *arguments):
    sys.argv = [f"{name}.py", *arguments]
    runpy.run_path(str(EXAMPLES / sys.argv[0]), run_name="__main__")


def serve_example(name, listener):
    import uvicorn

    sys.path[:0] = [str(Path.cwd()), str(EXAMPLES)]
    config = uvicorn.Config(f"{name}:app", timeout_graceful_shutdown=1, access_log=False)
    uvicorn.Server(config).run([listener])
