"""The prompts, the answers and the tool, which are the same for every system."""

MODEL = "claude-sonnet-5-5"
INSTRUCTIONS = "Do the task that you are given."
# About 2,000 tokens.
LONG_INSTRUCTIONS = " ".join([INSTRUCTIONS] * 250)
AGENT_PROMPT = "Read every page."


def short_prompt(name: str) -> str:
    return f"Task {name}.\nSay that it is done."


def document_prompt(name: str) -> str:
    """Returns a prompt of about 2,000 tokens, which is long enough for the vendor to cache."""
    return f"Task {name}.\n" + (f"A line of the document {name}. " * 400)[:8000]


def answer(prompt: str) -> str:
    return f"Done: {prompt.splitlines()[0]}"


def read_page(number: int) -> str:
    """Reads one page of the book."""
    return f"Page {number:03}. " * 1200
