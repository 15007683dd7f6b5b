"""Tools for testing an agent program without a real model.

`ScriptedModel` answers from a function of yours. `simulate` crashes your program at every crash
point and checks that it recovers. A `Recording` makes a test of a recorded run. `check_provider`
tests a provider that you wrote. To read the code, start with `simulation.py`.
"""

from ..adapters.models.scripted import Reply, ScriptedModel, call
from ..domain.values.model_calls import ModelFailure, Request
from ..scenarios.simulator.inside_tools import crash_point
from ..scenarios.simulator.report import Report, Violation
from .provider_suite import check_provider
from .recordings.recording import Recording
from .simulation import simulate

__all__ = [
    "ModelFailure",
    "Recording",
    "Reply",
    "Report",
    "Request",
    "ScriptedModel",
    "Violation",
    "call",
    "check_provider",
    "crash_point",
    "simulate",
]
