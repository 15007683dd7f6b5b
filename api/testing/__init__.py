"""Testing an agent program without a real model, and crashing it on purpose."""

from ..adapters.models.scripted import Reply, ScriptedModel, call
from ..domain.values.model_calls import ModelFailure, Request
from ..scenarios.simulator.report import Report, Violation
from .provider_suite import check_provider
from .simulation import simulate

__all__ = [
    "ModelFailure",
    "Reply",
    "Report",
    "Request",
    "ScriptedModel",
    "Violation",
    "call",
    "check_provider",
    "simulate",
]
