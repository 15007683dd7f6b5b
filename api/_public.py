"""Every public name of the package."""

from .adapters.store.mapper import EventMapper
from .adapters.tools.function import tool
from .children import Child
from .domain.approvals import Approval
from .domain.authority import Policy
from .domain.board import TeamTask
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
    TaskUnavailable,
    Unsupported,
    WaitTimeout,
)
from .domain.presets import Limits
from .domain.providers import ProviderFailure
from .domain.results import Result
from .domain.usage import Budget, Usage
from .engine.ports import Context, Provider, Task
from .engine.watching import TextDelta
from .handles import Engine, Recovery
from .inputs import Attachment
from .lent_tools import ModelTool
from .projections.entries import AgentRow
from .projections.erasures import Erasure
from .projections.feed import Event
from .projections.mailbox import Mail
from .projections.teams import Teammate, TeamStatus
from .reading import Reader, read
from .roots import Root
from .teams import Team
from .wiring import open

__all__ = [
    "AgentRow",
    "AgentStopping",
    "Approval",
    "ApprovalSettled",
    "Attachment",
    "Budget",
    "BudgetExceeded",
    "Child",
    "Context",
    "Damaged",
    "DepthExceeded",
    "Engine",
    "EngineClosed",
    "Erasure",
    "Event",
    "EventMapper",
    "InvalidInput",
    "KeyConflict",
    "LimitExceeded",
    "Limits",
    "Mail",
    "MissingDependency",
    "ModelTool",
    "NotAllowed",
    "NotFound",
    "OutcomeUnknown",
    "Policy",
    "Provider",
    "ProviderFailure",
    "Reader",
    "Recovery",
    "Result",
    "RetinueError",
    "Root",
    "StaleRevision",
    "StillRunning",
    "StoreUnavailable",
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
    "open",
    "read",
    "tool",
]
