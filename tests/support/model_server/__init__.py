"""A scripted model server on loopback that speaks three streaming APIs.

The APIs are OpenAI's Chat Completions and Responses, and Anthropic's Messages. The server refuses
malformed requests, as the vendors do. Its rules are a reading of the vendors' documentation and
error messages, and have not been compared with a hosted model.

    with ModelServer(lambda seen: "done" if seen.step else [Call("look", {})]) as server:
        subprocess.run(command, env=os.environ | server.env)

- `values` holds what a test scripts and what it can inspect.
- `reading` parses requests and checks the order of their messages.
- `vendor_rules` checks tool schemas, media and sizes.
- `prefixes` lists the blocks of a prompt, for `prompt_cache` and `thinking`.
- `prompt_cache` counts input tokens, and the share that is read from or written to the cache.
- `thinking` checks that a thinking block comes back in the conversation that produced it.
- `writing` builds responses.
- `server` joins these to HTTP.
"""

from .reading import PATHS
from .server import MODELS, ModelServer
from .values import Answer, Call, Failure, InputTokens, Item, Refusal, Reply, Seen, signature
from .writing import WRITERS

__all__ = [
    "MODELS",
    "PATHS",
    "WRITERS",
    "Answer",
    "Call",
    "Failure",
    "InputTokens",
    "Item",
    "ModelServer",
    "Refusal",
    "Reply",
    "Seen",
    "signature",
]
