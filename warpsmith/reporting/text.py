"""Makes text from kernels and models fit to show, in any format."""


def visible(text: str, keep: str = "") -> str:
    """Spells out the characters that would hide or reorder others, except those in `keep`."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() or letter in keep else ascii(letter)[1:-1] for letter in text)


def clip(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
