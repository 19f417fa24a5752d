"""Finds out what an uploaded file is. Providers reject a request whose file is not what its media type says."""

import math
import mimetypes
import re
import unicodedata
from typing import IO, NamedTuple

from handrail.wire import MIB
from handrail_server.agents.config.file_support import PDF, PICTURES, TOKENS_PER_PAGE, UNKNOWN, is_text
from handrail_server.runs.files.inspection import measure

_MAX_NAME_CHARS = 200
_PIXELS_PER_TOKEN = 750
_PICTURE_TOKENS = (300, 2500)
"""The least and the most that a picture takes. Providers scale a large one down."""
_MAX_PAGES = 100
_BYTES_PER_TOKEN = 4
_CHECKED_TEXT_BYTES = 8 * MIB
"""More than any model can be given."""

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBPVP8",
    PDF: rb"%PDF-",
}
_MEDIA_TYPE = re.compile(r"[a-z0-9][a-z0-9.+_-]{0,30}/[a-z0-9][a-z0-9.+_-]{0,95}")
_BY_EXTENSION = mimetypes.MimeTypes()  # Python's own table, so that the answer doesn't depend on the machine.
_BY_EXTENSION.types_map[True].update({".md": "text/markdown", ".log": "text/plain", ".jsonl": "application/jsonl"})
_BY_EXTENSION.types_map[True].update(dict.fromkeys((".yaml", ".yml"), "application/yaml"))


class Media(NamedTuple):
    type: str
    tokens: int
    """An estimate of what the content takes in a prompt. 0 if no model can be given it."""


def safe_name(name: str) -> str:
    """The name without folders, control characters, or marks that reverse its text. A long name keeps its end."""
    name = re.split(r"[/\\]", name.replace("%22", '"'))[-1]  # Browsers and curl escape a quotation mark as %22.
    name = "".join(char for char in name if unicodedata.category(char) not in ("Cc", "Cf", "Cs", "Zl", "Zp")).strip()
    return name[-_MAX_NAME_CHARS:] if name.strip(".") else "file"


def identify(tenant_id: int, content: IO[bytes], size: int, name: str, declared_type: str) -> Media:
    """Pictures and PDFs are recognised by their content. For other files, the name and then the sender decide."""
    content.seek(0)
    head = content.read(16)
    recognised = next((type for type, start in _SIGNATURES.items() if re.match(start, head, re.DOTALL)), None)
    if recognised == PDF:
        pages = measure(tenant_id, "pdf", content, size)
        return Media(PDF, pages * TOKENS_PER_PAGE if pages <= _MAX_PAGES else 0)
    if recognised:
        pixels, (least, most) = measure(tenant_id, "picture", content, size), _PICTURE_TOKENS
        return Media(recognised, min(max(pixels // _PIXELS_PER_TOKEN, least), most) if pixels else 0)
    # The name comes first, because browsers on Windows declare a CSV file to be Excel's.
    guessed, compression = _BY_EXTENSION.guess_type(f"/{name}")
    type = (None if compression else guessed) or declared_type.lower()
    if not (guessed or compression) and type in ("", UNKNOWN):  # Such as `README` or `main.go`.
        type = "text/plain"
    if type in PICTURES or type == PDF or not _MEDIA_TYPE.fullmatch(type):
        return Media(UNKNOWN, 0)
    if not is_text(type):
        return Media(type, 0)
    if measure(tenant_id, "text", content, min(size, _CHECKED_TEXT_BYTES)):
        return Media(type, math.ceil(size / _BYTES_PER_TOKEN))
    return Media(UNKNOWN, 0)
