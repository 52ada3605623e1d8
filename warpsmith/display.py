"""Makes text from kernels and models fit to show, in any format."""

import re


def visible(text: str, keep: str = "") -> str:
    """Spells out the characters that would hide or reorder others, except those in `keep`."""
    return re.sub(f"[^ -~{keep}]", lambda found: found[0] if found[0].isprintable() else ascii(found[0])[1:-1], text)


def clip(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
