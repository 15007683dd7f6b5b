"""The manual's pages and their samples."""

import re
from pathlib import Path

PROJECT = Path(__file__).parents[2]


def page(name):
    return (PROJECT / name).read_text()


def samples(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)
