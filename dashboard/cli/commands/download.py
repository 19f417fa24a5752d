"""`handrail download`, which saves files that runs were given or returned."""

from pathlib import Path
from typing import Annotated

import typer

from handrail_server.dashboard.cli import output, remote
from handrail_server.tenants.base.errors import RequestError


def download(
    files: Annotated[list[str], typer.Argument(metavar="FILE_ID...", help="The ids of the files.")],
    to: Annotated[Path, typer.Option(metavar="PATH", help="A folder, or the path to give to one file.")] = Path(),
    url: remote.Server = None,
    tenant: remote.Tenant = None,
) -> None:
    """Save files from the server, and print their paths.

    In a folder, no file is overwritten. The API key is read from HANDRAIL_KEY, or else from the file admin.key.
    """
    if files[1:] and not to.is_dir():
        raise RequestError(f"There is no folder {to}. For several files, --to must name a folder.")
    with remote.connect(url, remote.find_key(), tenant) as client:
        for id in files:
            try:
                output.result(str(client.download(id, to)))
            except ValueError:
                raise RequestError(f"{id!r} is not the id of a file. An id begins with file_.") from None
