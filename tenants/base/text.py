"""Counts and shortened texts for people to read, in pages, commands and reports."""


def counted(number: int, noun: str) -> str:
    """Such as "1 call" or "1,200 calls"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def truncate(text: str, max_chars: int) -> str:
    """Unlike Django's `Truncator`, this doesn't normalize the text, and it counts combining characters too."""
    return text if len(text) <= max_chars else f"{text[:max_chars]}…"
