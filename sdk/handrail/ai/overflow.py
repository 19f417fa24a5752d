"""Telling that a provider refused a request for its length. Each words that in its own way, and few give a code."""

import re

_CHARS_READ = 4000

_CODE = re.compile(
    r"exceed_context_size|context_(length|window)_exceeded|model_max_prompt_tokens_exceeded|prompt_too_long"
    r"|too_many_prompt_tokens",
    re.IGNORECASE,
)
_WINDOW = r"(context[ _-](length|window|size|limit)|(prompt|input|sequence|model) length|max_(model|seq)_len|n_ctx)"
_TOO_MUCH = r"(exceed|too (long|large|big|many)|(long|great|larg)er than|overflow|\bonly\b|\bmax(imum)?\b|\blimit\b)"
_WORDING = re.compile(
    rf"{_WINDOW}.{{0,80}}{_TOO_MUCH}|{_TOO_MUCH}.{{0,80}}{_WINDOW}"
    r"|\b(prompt|input|conversation|messages?)( is| are| was)? too (long|large)"
    r"|\b(prompt|input)[ _]tokens?\b.{0,60}(exceed|must be (<|less))|`inputs`.{0,40}must (be <|have less)"
    r"|too many (input|prompt) tokens|model token limit|maximum number of tokens allowed"
    r"|reduce the length of (the|your) (messages|prompt|input)|range of input length",
    re.IGNORECASE | re.DOTALL,
)
_SIZE = re.compile(
    rf"(?:{_WINDOW}(?: is| of|:|=)(?: only)?|(?:context (?:size|length|window)|model length|tokens allowed) \("
    r"|tokens >|token limit:|\bn_ctx['\"]:|must be <=|limit of) ?\(?(?P<after>\d[\d,]{2,10})"
    r"|(?P<before>\d{3,9}) maximum context length",
    re.IGNORECASE,
)


def is_overflow(body: str, reason: str) -> bool:
    """Codes count anywhere in the body. Words count only in its reason, since a body may also quote the request."""
    return bool(_CODE.search(body[:_CHARS_READ]) or _WORDING.search(reason[:_CHARS_READ]))


def window_named_in(body: str) -> int | None:
    found = _SIZE.search(body[:_CHARS_READ])
    tokens = int((found["after"] or found["before"]).replace(",", "")) if found else 0
    return tokens if 256 <= tokens < 2**31 else None
