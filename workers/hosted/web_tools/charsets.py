"""A page's bytes as text, decided much as a browser would."""

import codecs
import re

_MARKS = ((codecs.BOM_UTF8, "utf-8-sig"), (codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))
_DECLARED = re.compile(
    rb"""<meta[^>]{0,200}charset\s*=\s*["']?([\w.:-]+)|<\?xml[^>]{0,50}encoding=["']([\w.:-]+)""", re.I
)
_OPENING_BYTES = 4096
_SUPERSETS = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
}
"""What pages with these labels are really written in."""
_OF_THE_WEB = re.compile(r"utf-(8|16)|cp\d|iso\d|koi8|mac-|euc|gb|big5|tis|shift|ascii")
"""Python also has codecs such as punycode, which would take hours over a page."""


def decode(body: bytes, label: str | None, may_be_html: bool) -> str:
    """By its byte order mark, its header or its own declaration. Otherwise UTF-8 if it can be, or else Windows-1252."""
    codec = next((codec for mark, codec in _MARKS if body.startswith(mark)), None) or _codec(label)
    if codec is None and (may_be_html or body.startswith(b"<?xml")):
        codec = _declared(body)
    if codec:
        return body.decode(codec, errors="replace")
    try:
        return codecs.getincrementaldecoder("utf-8")().decode(body)  # A cut may have split the last character.
    except UnicodeDecodeError:
        return body.decode("cp1252", errors="replace")


def _declared(body: bytes) -> str | None:
    found = _DECLARED.search(body[:_OPENING_BYTES])
    codec = _codec((found[1] or found[2]).decode()) if found else None
    return "utf-8" if codec and codec.startswith("utf-16") else codec  # It was just read as ASCII, so it isn't.


def _codec(label: str | None) -> str | None:
    try:
        name = codecs.lookup((label or "")[:40]).name
    except (LookupError, ValueError):
        return None
    return _SUPERSETS.get(name, name) if _OF_THE_WEB.match(name) else None
