"""Reads a file or a skill that was uploaded as a multipart form. The REST API and the pages both use this."""

import io

from django.conf import settings
from django.core.exceptions import TooManyFieldsSent, TooManyFilesSent
from django.core.files.uploadedfile import UploadedFile
from django.http import HttpRequest
from django.http.multipartparser import MultiPartParserError

from handrail_server.agents.skills import sources as skill_sources
from handrail_server.agents.skills.folder import SkillFolder
from handrail_server.tenants.base.errors import Invalid, RequestError, TooLarge

_ONE_FILE = "Send one file, with a file name, in the field `file` of a multipart form: `curl -F file=@invoice.pdf`"


def uploaded_file(request: HttpRequest) -> "UploadedFile[bytes]":
    """The form's only file. Django keeps a large one on disk."""
    parts = _parts(request, too_many=Invalid.field("file", f"the form has too many parts. {_ONE_FILE}"))
    if [field for field, _ in parts] != ["file"]:
        fault = "came with other files" if "file" in request.FILES else "is missing"
        raise Invalid.field("file", f"{fault}. {_ONE_FILE}")
    return parts[0][1]


def uploaded_skill(request: HttpRequest) -> SkillFolder:
    """The form has one zip, one skill file of any name, or one part for each file.

    Django strips the folders from an uploaded file's name, so each part's field name carries the file's path.
    """
    too_many = TooLarge(f"A form takes {settings.DATA_UPLOAD_MAX_NUMBER_FILES} files at most. Send a zip.")
    parts = _parts(request, too_many)
    if not parts:
        raise Invalid.field("files", "no file came. Choose a zip, a skill's file or a folder.")
    files = [(_path(field, str(file.name)), file.read()) for field, file in parts]
    if len(files) == 1:
        return skill_sources.from_file(files[0][0], io.BytesIO(files[0][1]))
    return skill_sources.from_files(files)


def _parts(request: HttpRequest, too_many: RequestError) -> list[tuple[str, "UploadedFile[bytes]"]]:
    """Each file of the form, with the name of its field."""
    try:
        return [(field, file) for field, files in request.FILES.lists() for file in files]
    except (TooManyFilesSent, TooManyFieldsSent):
        raise too_many from None
    except MultiPartParserError as error:
        raise RequestError(f"The multipart body is malformed: {error}") from None


def _path(field: str, file_name: str) -> str:
    # Browsers and curl escape a quotation mark as %22, and Django doesn't undo that.
    return (file_name if field in ("file", "files") else field).replace("%22", '"')
