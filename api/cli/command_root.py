"""Opens the root under which the commands run, spawn and mcp work."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any

from ..adapters.config.merge_policies import over
from ..adapters.models.connect import connect
from ..adapters.placement import panes
from ..adapters.store.opening import open_store
from ..bootstrap.options import Options, sanitizer_for, with_config
from ..bootstrap.settings import project_files_for
from ..bootstrap.wiring import open_operator
from ..domain.errors import (
    InvalidInput,
    MissingDependency,
    StoreUnavailable,
    Unsupported,
)
from ..domain.presets.providers import OWN_PROVIDERS
from ..domain.values.model_terms import price_for
from ..domain.values.results import Result
from ..domain.values.usage import Budget
from ..engine.ports import Model
from ..handles.arguments import Inputs
from ..handles.operator import Operator
from ..handles.root import Root
from ..projections.directory.fold import Directory
from ..projections.directory.listing import root_named
from .attending import attending
from .conclusions import Conclusion, conclude
from .continued_roots import policy_for_root, warnings_of_losses
from .engines import ports, read_message
from .shared import (
    locate,
    note,
)

_HOW_TO_ALLOW = (
    "Allow such calls with --allow or --permission-mode, or pass --defer-approvals to answer"
    " them later."
)


class RootOfCommand:
    """The root that a command works under. It is opened only after the input has been checked.

    `agent_type` is the type of the root, or of the child that the command will start.
    """

    def __init__(
        self,
        store: str | None,
        options: Options,
        name: str,
        max_depth: int | None,
        agent_type: str | None,
        keep_rules: bool,
    ) -> None:
        self._keep_rules = keep_rules
        self._store, self._name, self._max_depth = store, name, max_depth
        self._budget: Budget | None = None
        project = project_files_for(
            options, Path(options["workspace"] or "").resolve(), claude_settings=True
        )
        assert project is not None
        self._project, self._options = project, (options := with_config(options, project.config))
        self.outside = (*project.config.providers, *(options.get("providers") or ()))
        for warning in project.urgent_warnings():
            note(f"warning: {warning}")
        defined = None if agent_type is None else project.roster.named(agent_type).model
        options["model"] = options["model"] or project.config.model or defined

    def check(
        self,
        prompt: str,
        key: str | None,
        budget: Budget | None,
        label: str | None = None,
        provider: str = "spawn",
    ) -> str:
        """Validates the input, and returns the text of the prompt.

        The engine makes the same checks, but only after it has created the store. Checking here
        means that bad input creates nothing.
        """
        inputs = Inputs(sanitizer_for(self._options))
        inputs.prompt(text := read_message(prompt, inputs.sanitizer.limits), key=key)
        if label is not None:
            inputs.sanitizer.name(label, "label")
        if provider not in (known := (*OWN_PROVIDERS, *self.outside)):
            raise InvalidInput(f"there is no provider {provider!r}; there are: {', '.join(known)}")
        self.check_root(budget, needs_model=provider in OWN_PROVIDERS)
        return text

    def check_root(self, budget: Budget | None, *, needs_model: bool) -> None:
        """Validates the root's name, placement, model and budget, and stores the budget."""
        sanitizer_for(self._options).verbatim(self._name, "a root's name")
        model = self._options["model"]
        for lacking in panes.missing(self._options.get("placement")):
            raise MissingDependency(f"this machine lacks {lacking}")
        if model is None and needs_model and not self._root_exists():
            raise MissingDependency(
                "no model is set; pass --model or set RETINUE_MODEL, as in"
                " anthropic:claude-sonnet-5-5"
            )
        if model and budget and budget.max_cost_usd is not None:
            self._check_priced(connect(model))
        self._budget = budget

    def _check_priced(self, model: Model) -> None:
        prices = self._options.get("prices")
        for name, _, priced in model.endpoints:
            if not (priced or price_for(prices, (name, model.name)) or self._root_exists()):
                raise Unsupported(
                    f"--max-cost cannot be enforced: the price of {name} is not known; give it"
                    " under [prices] in retinue.toml"
                )

    @asynccontextmanager
    async def opened_root(self) -> AsyncIterator[Root]:
        async with self._opened() as (_, lead):
            yield lead

    async def run_until_idle(
        self,
        work: Callable[[Operator, Root], Awaitable[Result[Any]]],
        as_json: bool,
        **settings: Any,
    ) -> Conclusion:
        """Opens the root with these settings, does the work, and waits for the rest of the tree."""
        async with self._opened(**settings) as (operator, lead):
            async with attending(operator, lead.id):
                result = await work(operator, lead)
                await operator.until_idle(lead.id)
            return await conclude(operator, result, as_json)

    @asynccontextmanager
    async def _opened(self, **settings: Any) -> AsyncIterator[tuple[Operator, Root]]:
        """Opens the engine and the root.

        It warns if the root loses any `deny` or `ask` rules. After the block, it reports the calls
        that were denied because there was no approver.
        """
        opened, name = ports(self._store, "create"), self._name
        async with open_operator(
            opened, self._options, project=self._project, briefs_new_roots=True
        ) as operator:
            stored, start = await operator.root_preset(name), await operator.last_position()
            budget = self._budget and await operator.amended_budget(name, self._budget)
            claude_code = self._project.loaded.claude_code
            policy = policy_for_root(
                stored,
                over(self._project.config.policy, self._options.get("policy")),
                claude_code.rules if claude_code else None,
                keep_rules=self._keep_rules,
            )
            lead = await operator.engine.root(
                name, policy=policy, max_depth=self._max_depth, budget=budget, **settings
            )
            for warning in warnings_of_losses(stored, await operator.root_preset(name)):
                note(f"warning: {warning}")
            await self._say_where_children_run(operator, lead)
            yield operator, lead
            if unasked := await operator.calls_denied_unasked(lead.id, start):
                note(
                    f"Tool calls denied because nobody was there to approve them: {unasked}."
                    f" {_HOW_TO_ALLOW}"
                )

    async def _say_where_children_run(self, operator: Operator, lead: Root) -> None:
        placement = self._options.get("placement")
        if placement == "pane":
            note(f"To see the panes: tmux -L {panes.server_of(lead.id)} attach")
        elif placement == "remote" and await operator.is_the_only_engine():
            note("No worker is running. Children stay queued until `retinue worker` takes them.")

    def _root_exists(self) -> bool:
        with (
            suppress(StoreUnavailable),
            closing(open_store(locate(self._store), "read")) as store,
            store.reading(),
        ):
            return root_named(Directory(store), self._name) is not None
        return False
