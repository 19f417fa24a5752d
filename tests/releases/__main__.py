"""Freezes this version's database and interfaces, for later versions to be tested against.

`make freeze` runs this once for SQLite and once for PostgreSQL.
"""

import secrets
import tempfile
from importlib.metadata import version
from pathlib import Path

from cryptography.fernet import Fernet

from handrail_server.runs.engine.core.state import STATUS_OF_STATE
from tests.releases import back_office, parking, stored, surface
from tests.support.server import Server

release = Path(__file__).parent / version("handrail")
release.mkdir(exist_ok=True)
made_up = {"HANDRAIL_SECRET_KEY": secrets.token_hex(32), "HANDRAIL_VAULT_KEYS": Fernet.generate_key().decode()}
with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
    server.env |= made_up | back_office.ENV
    server.migrates = True
    api = server.start().api()
    admin = (parking.EMAIL, "--tenant", "acme", "--role", "admin", "--password-stdin")
    server.command("user", "create", *admin, stdin=parking.PASSWORD)
    office = back_office.fill(server)
    agents = parking.set_up(api)
    runs, held = parking.park(api, agents)
    server.wait_until_chained()
    shown, document = parking.shown(api, agents), api.get("/openapi.json")
    states = {run["state"] for run in api.get("/runs")}
    assert states == {*STATUS_OF_STATE, "blocked"}, f"no run is in {STATUS_OF_STATE.keys() - states}"
    server.kill()
    stored.save_database(server, release)
facts = {"env": made_up, "key": api.key, "agents": agents, "runs": runs, "held": held, "shown": shown}
stored.write(release / f"{stored.DATABASE}.json", facts | {"back_office": office})
stored.write(release / "openapi.json", document)
stored.write(release / "surface.json", surface.describe())
print(f"Frozen: {release.name}, on {stored.DATABASE}.")
