"""Which files a model can be given: the kinds that it reads, and the sizes that its provider accepts."""

import re
from collections.abc import Collection
from typing import NamedTuple

from handrail.files import MAX_MEGAPIXELS
from handrail.providers import bare_model_name
from handrail.providers.clouds import BEDROCK
from handrail.wire import MIB, FileRef

PICTURES = frozenset(MAX_MEGAPIXELS)
PDF = "application/pdf"
UNKNOWN = "application/octet-stream"
TOKENS_PER_PAGE = 2000
"""Providers give a model both the text of a PDF's page and a picture of it."""

_TEXT = re.compile(
    r"text/.*|message/rfc822|application/(.*\+)?(json|jsonl|x-ndjson|xml|yaml|x-yaml|toml|sql|javascript|x-sh)"
)
_TEXT_ONLY_MODELS = re.compile(
    r"gpt-3\.5|gpt-4(-32k)?(-0314|-0613)?$|gpt-4-(\d+|turbo)-preview|o1-(mini|preview)|o3-mini|gpt-oss|claude-(2|instant)"
    r"|(?!.*(vl|vision|omni|ocr))(deepseek|codestral|mixtral|qwq|qwen-?(2\.5|3)(?![.\d])|(meta-)?llama-?[23](?!\.?\d\d))"
)
"""The catalogue of families that read no pictures. genai-prices doesn't say which those are."""
_MAX_PICTURE_BYTES = 5 * MIB * 3 // 4
"""Workers shrink a larger picture to this size, which every provider accepts."""


def is_text(media_type: str) -> bool:
    return _TEXT.fullmatch(media_type) is not None


class FileSupport(NamedTuple):
    """The sizes are those of the files themselves. In a request they are base64, which is a third larger."""

    types: frozenset[str] = PICTURES | {PDF}
    """The media types that the model reads, besides text."""
    request_bytes: int = 32 * MIB
    request_files: int = 100
    request_pages: int = 1000

    def why_unread(self, file: FileRef) -> str | None:
        """Why the model can't be given this file, if it can't."""
        if file.media_type == UNKNOWN:
            return "it was not recognised as text, a picture or a PDF"
        if file.media_type not in self.types and not is_text(file.media_type):
            can_convert = file.media_type.startswith("image/") and self.types >= PICTURES
            return f"the model doesn't read {file.media_type} files{'. Save it as PNG or JPEG' if can_convert else ''}"
        if not file.tokens and file.media_type in PICTURES:
            return f"it is damaged, is too complex or has over {MAX_MEGAPIXELS[file.media_type]} million pixels"
        if not file.tokens:
            return "it is encrypted, is damaged, is too complex or has over 100 pages"
        if sent_size(file) > self.request_bytes:
            return f"the model's provider takes at most {self.request_bytes // MIB} MiB of files"
        return None


def sent_size(file: FileRef) -> int:
    return min(file.size, _MAX_PICTURE_BYTES) if file.media_type in PICTURES else file.size


def page_count(file: FileRef) -> int:
    return file.tokens // TOKENS_PER_PAGE if file.media_type == PDF else 0


def file_support(provider: str, model_id: str, reads: Collection[str] | None, *, api_takes_pdfs: bool) -> FileSupport:
    """`reads` is the setting of the model's vault entry, which overrides the catalogue."""
    name = bare_model_name(model_id)
    if reads is None and _TEXT_ONLY_MODELS.match(name):
        reads = ()
    elif reads is None:
        reads = ("images", "pdfs") if api_takes_pdfs else ("images",)
    types = frozenset([*(PICTURES if "images" in reads else ()), *([PDF] if "pdfs" in reads else ())])
    if provider == BEDROCK:
        return FileSupport(types, request_bytes=14 * MIB, request_pages=100)
    if provider == "anthropic" or name.startswith("claude"):
        return FileSupport(types, request_bytes=20 * MIB, request_pages=100)
    if provider == "google" or name.startswith("gemini"):
        return FileSupport(types, request_bytes=14 * MIB)
    return FileSupport(types)
