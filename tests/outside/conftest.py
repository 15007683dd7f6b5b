"""Keeps the tests of Ray and real agent programs off the network. Use `make test-outside`."""

import socket

import pytest


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    names = [name for _, name in socket.if_nameindex()]
    if names != ["lo"]:
        pytest.exit("these tests need a network with only loopback: run `make test-outside`", 2)
