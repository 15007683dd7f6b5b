"""Retinue's own loop, with the same handles as the outside programs."""

from support.model_server import MODELS, Call


def set_up(home, server):
    return None, server.env | {"RETINUE_MODEL": MODELS["chat"]}


def write(path, text):
    return Call("Write", {"file_path": str(path), "content": text})


def shell(command):
    return Call("Bash", {"command": command})


def is_the_task(seen):
    return True
