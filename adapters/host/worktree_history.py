"""Reads from a worktree's reflog which commits were made there, and which branch holds them."""

import re
from contextlib import suppress
from itertools import islice

from ...domain.errors import MissingDependency
from ...domain.values.changes import GitCommit, NewCommits
from ...domain.values.resources import Checkout
from .git import Git

BRANCH_PREFIX = "retinue/"
# The end of the name of a branch that holds the commits which an agent made on no branch.
DETACHED = "-detached"
COMMITS_LISTED = 200
REFLOG_COMMITS = 1_000
_MAKE_NO_COMMIT = ("checkout:", "reset:")
_SWITCH = "checkout: moving from "
_LEFT_ON_NO_BRANCH = re.compile(f"{_SWITCH}([0-9a-f]{{40,}}) to ")


async def work_in_history(git: Git, checkout: Checkout) -> str | None:
    """Looks for work in the history: commits, even undone ones, a change of branch, or a stash."""
    branch, ref = checkout.branch, f"refs/heads/{checkout.branch}"
    tips = await git("for-each-ref", "--format=%(HEAD)%(refname) %(objectname)", ref, "refs/stash")
    if not any(tip.startswith(f"*{ref} ") for tip in tips):
        return f"it is no longer on {branch}"
    if f"*{ref} {checkout.base}" not in tips:
        return "it has new commits"
    moves = await reflog(git, "%H %gs", "HEAD", ref)
    if {move.partition(" ")[0] for move in moves} != {checkout.base}:
        return "its reflog holds other commits" if moves else "its reflog is gone"
    if any(_SWITCH in move and not move.endswith(f" {branch} to {branch}") for move in moves):
        return f"it has been off {branch}"
    if any(tip.startswith(" refs/stash ") for tip in tips):
        stashes = await reflog(git, "%s", "refs/stash")
        if any(stash.startswith((f"WIP on {branch}:", f"On {branch}:")) for stash in stashes):
            return "a stash was made in it"
    return None


async def new_commits(git: Git, checkout: Checkout) -> NewCommits | None:
    """Lists the commits since the worktree's base, with those that it made and then left behind.

    Each `subject` is still the whole message, because a message must be redacted before it is cut.
    Returns None if git cannot list the commits, which is no reason to fail a release.
    """
    try:
        moves = await _moves(git)
        made = dict.fromkeys(id for id, how in moves if not how.startswith(_MAKE_NO_COMMIT))
        tips = ("HEAD", f"refs/heads/{checkout.branch}", *islice(made, REFLOG_COMMITS))
        ids = await git(
            "rev-list", "--date-order", f"^{checkout.base}", "--ignore-missing", *tips, "--"
        )
    except MissingDependency:
        return None
    latest, messages = ids[:COMMITS_LISTED][::-1], dict[str, str]()
    with suppress(MissingDependency):  # The messages may be too long to read.
        form = ("--no-walk", "--no-show-signature", "--format=%x00%H %B")
        for each in "\n".join(await git("log", *form, *latest, "--") if latest else ()).split("\0"):
            id, _, message = each.partition(" ")
            messages[id] = message
    commits = (GitCommit(id, messages.get(id, "")) for id in latest)
    return NewCommits(count=len(ids), latest=tuple(commits))


async def branch_with_work(git: Git, checkout: Checkout) -> str:
    """Finds the branch that has the commits which were made in the worktree.

    The current branch comes first and the worktree's own comes next, because any other branch may
    be an experiment that the agent gave up. If the commits are on no branch, this makes one.
    """
    own, current = checkout.branch, await git.current_branch()
    moves = await _moves(git)
    made = [
        id
        for id, how in moves
        if id != checkout.base and not how.startswith(_MAKE_NO_COMMIT) and "Fast-forward" not in how
    ]

    async def has_work(tip: str) -> bool:
        new = await git("rev-list", "--ignore-missing", tip, f"^{checkout.base}", "--")
        return not set(new).isdisjoint(made)

    if not made:
        return current or own
    if not current and await has_work("HEAD"):
        latest = "HEAD"
    else:
        for name in filter(None, (current, own)):
            if await has_work(f"refs/heads/{name}"):
                return name
        latest = made[0]
    holders = await branches_with(git, latest)
    if names := [name for name in holders if name == own or not name.startswith(BRANCH_PREFIX)]:
        return own if own in names else names[0]
    left_behind = [found[1] for _, how in moves if (found := _LEFT_ON_NO_BRANCH.match(how))]
    if latest != "HEAD" and latest not in left_behind:  # The agent has undone its commits.
        return current or own
    await git("update-ref", f"refs/heads/{own}{DETACHED}", latest)
    return own + DETACHED


async def branches_with(git: Git, commit: str) -> list[str]:
    """Lists the branches that contain a commit, the oldest tip first."""
    form = ("--format=%(refname:lstrip=2)", "--sort=committerdate")
    return await git("for-each-ref", *form, "--contains", commit, "refs/heads")


async def branches_visited(git: Git) -> set[str]:
    """The branches that have been checked out in the worktree."""
    switches = (how for _, how in await _moves(git) if how.startswith(_SWITCH))
    return {name for how in switches for name in how.removeprefix(_SWITCH).split(" to ")}


async def _moves(git: Git) -> list[tuple[str, str]]:
    """Lists the commits at which the worktree has been, and how it came to each, latest first."""
    return [move.partition(" ")[::2] for move in await reflog(git, "%H %gs", "HEAD")]


async def reflog(git: Git, fields: str, *refs: str) -> list[str]:
    return await git("log", "-g", "--no-show-signature", f"--format={fields}", *refs, "--")
