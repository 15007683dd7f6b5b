"""Fixtures that connect the real clients of hosted models to a scripted server."""

import os

import pytest

from retinue.adapters.models.hosted import HostedModel
from support.model_server import MODELS, ModelServer


@pytest.fixture(autouse=True)
def server(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with ModelServer(lambda seen: "hello there") as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
async def connect(server):
    models = []

    def connect(name):
        models.append(HostedModel(name))
        return models[-1]

    yield connect
    for model in models:
        await model.close()


@pytest.fixture(params=MODELS)
def protocol(request):
    return request.param


@pytest.fixture
def model(connect, protocol):
    return connect(MODELS[protocol])
