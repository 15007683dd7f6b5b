"""Imports and lists every public name of `retinue`.

The package's `__init__.py` imports this module when a program first uses one of the names.
"""

from .adapters.store.mapper import EventMapper
from .adapters.tools.function import tool
from .bootstrap.wiring import open
from .branching.run import Change, branch
from .domain.decisions.questions import Question
from .domain.decisions.teams.board import TeamTask
from .domain.decisions.tool_calls.approvals import Approval
from .domain.errors import (
    AgentStopping,
    ApprovalSettled,
    BudgetExceeded,
    Damaged,
    DepthExceeded,
    EngineClosed,
    InvalidInput,
    KeyConflict,
    LimitExceeded,
    MissingDependency,
    NotAllowed,
    NotFound,
    OutcomeUnknown,
    RetinueError,
    StaleRevision,
    StillRunning,
    StoreUnavailable,
    Suspended,
    TaskUnavailable,
    Unsupported,
    WaitTimeout,
)
from .domain.presets.preset import Limits
from .domain.presets.providers import ProviderFailure
from .domain.values.authority import Policy
from .domain.values.messages import Attachment
from .domain.values.model_terms import ModelLimit, Price
from .domain.values.results import Result
from .domain.values.usage import Budget, Usage
from .engine.commit.watchers import TextDelta
from .engine.health import Health
from .engine.ports import Context, Provider, Task
from .handles.agent_types import AgentType
from .handles.children import Child
from .handles.engine import Engine, Recovery
from .handles.model_tools import ModelTool
from .handles.reader import Reader, read
from .handles.root import Root
from .handles.team import Team
from .projections.audit.branch_summary import Branched
from .projections.directory.entries import AgentRow
from .projections.views.erasures import Erasure
from .projections.views.events import Event
from .projections.views.mailbox import Mail
from .projections.views.teams import Teammate, TeamStatus

__all__ = [
    "AgentRow",
    "AgentStopping",
    "AgentType",
    "Approval",
    "ApprovalSettled",
    "Attachment",
    "Branched",
    "Budget",
    "BudgetExceeded",
    "Change",
    "Child",
    "Context",
    "Damaged",
    "DepthExceeded",
    "Engine",
    "EngineClosed",
    "Erasure",
    "Event",
    "EventMapper",
    "Health",
    "InvalidInput",
    "KeyConflict",
    "LimitExceeded",
    "Limits",
    "Mail",
    "MissingDependency",
    "ModelLimit",
    "ModelTool",
    "NotAllowed",
    "NotFound",
    "OutcomeUnknown",
    "Policy",
    "Price",
    "Provider",
    "ProviderFailure",
    "Question",
    "Reader",
    "Recovery",
    "Result",
    "RetinueError",
    "Root",
    "StaleRevision",
    "StillRunning",
    "StoreUnavailable",
    "Suspended",
    "Task",
    "TaskUnavailable",
    "Team",
    "TeamStatus",
    "TeamTask",
    "Teammate",
    "TextDelta",
    "Unsupported",
    "Usage",
    "WaitTimeout",
    "branch",
    "open",
    "read",
    "tool",
]
