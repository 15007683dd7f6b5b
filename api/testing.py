"""Testing an agent program without a real model."""

from .adapters.models.scripted import Reply, ScriptedModel, call
from .domain.requests import ModelFailure, Request

__all__ = ["ModelFailure", "Reply", "Request", "ScriptedModel", "call"]
