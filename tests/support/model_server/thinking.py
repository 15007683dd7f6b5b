"""Binds Anthropic's thinking blocks to the conversation that produced them.

A recent model accepts a thinking block back only if the tools, the system prompt and the earlier
messages are unchanged. A request can ask the server to drop a stale block instead of refusing it.
"""

from hashlib import sha256

from .prefixes import RECENT_MODELS, encoded, prompt_blocks
from .values import Seen, require, signature


class ThinkingBindings:
    """The prompts for which a server gave each thought.

    A test may script the same thought several times, and the thought is then valid after any of
    those prompts. A thought that this server never gave is not checked, because it may come from
    the server of an earlier part of the test.
    """

    def __init__(self) -> None:
        self._prompts: dict[str, set[bytes]] = {}

    def bind(self, seen: Seen, reasoning: str) -> None:
        if seen.protocol == "anthropic":
            blocks = [block for block in prompt_blocks(seen.body) if not block.is_thinking]
            prompt = sha256(encoded("".join(block.text for block in blocks)))
            self._prompts.setdefault(signature(reasoning), set()).add(prompt.digest())

    def check(self, seen: Seen) -> list[str]:
        """Returns the paths of the stale blocks to drop, or refuses the request."""
        if seen.protocol != "anthropic" or not seen.body["model"].startswith(RECENT_MODELS):
            return []
        stale, prefix = [], sha256()
        for block in prompt_blocks(seen.body) if self._prompts else ():
            if block.is_thinking:
                prompts = self._prompts.get(block.value.get("signature", ""))
                if prompts and prefix.digest() not in prompts:
                    stale.append(block.path)
            else:
                prefix.update(encoded(block.text))
        binding = (seen.body.get("thinking") or {}).get("block_binding") or {}
        for path in stale:
            require(
                binding.get("prefix_mismatch_behavior") == "drop_block",
                f"{path}: Invalid `signature` in `thinking` block. "
                "The block is bound to a different conversation.",
            )
        return stale
