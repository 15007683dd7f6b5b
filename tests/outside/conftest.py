"""These tests run real agent programs. `make test-outside` installs them and fences them in."""

import socket

import pytest


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    names = [name for _, name in socket.if_nameindex()]
    if names != ["lo"]:
        pytest.exit("these tests need a network with only loopback: run `make test-outside`", 2)
