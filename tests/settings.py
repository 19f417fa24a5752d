"""The real settings, with a data folder and a database that only this test process uses."""

import atexit
import os
import shutil
import tempfile

from tests.support import databases

for _name in [name for name in os.environ if name.startswith("HANDRAIL_") and not name.startswith("HANDRAIL_TEST_")]:
    del os.environ[_name]
os.environ["HANDRAIL_DATA_DIR"] = tempfile.mkdtemp(prefix="handrail-test-")
atexit.register(shutil.rmtree, os.environ["HANDRAIL_DATA_DIR"], ignore_errors=True)
os.environ["HANDRAIL_LEASE_SECONDS"] = "3"
if databases.POSTGRES:
    os.environ["HANDRAIL_DATABASE_URL"] = databases.unused_url()

from handrail_server.dashboard.settings import *  # noqa: E402, F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
if not databases.POSTGRES:
    # This database never outlives its process, so no commit need wait for the disk. `handrail serve` processes do wait.
    DATABASES["default"]["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"  # noqa: F405
