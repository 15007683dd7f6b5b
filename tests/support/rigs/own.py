"""Sets up Retinue's own agent loop, with the same functions as the rigs of outside programs.

A rig is a module that lets the same tests run on one kind of provider. Every rig has the four
functions below.
"""

from support.model_server import MODELS, Call


def set_up(home, server):
    """Returns the provider's configuration table, if any, and its environment variables."""
    return None, server.env | {"RETINUE_MODEL": MODELS["chat"]}


def write(path, text):
    """Returns the tool call with which this provider's model writes a file."""
    return Call("Write", {"file_path": str(path), "content": text})


def shell(command):
    """Returns the tool call with which this provider's model runs a command."""
    return Call("Bash", {"command": command})


def is_the_task(seen):
    """Returns whether a model request is for the task, and not for the program's own purposes."""
    return True
