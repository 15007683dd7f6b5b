"""Tools for testing an agent program without a real model.

`ScriptedModel` answers from a function of yours. `simulate` crashes your program at every crash
point and checks that it recovers. `check_provider` tests a provider that you wrote. To read the
code, start with `simulation.py`.
"""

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
