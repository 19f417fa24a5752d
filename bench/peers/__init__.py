"""The workload on other engines. They are installed in bench/.venv, apart from Handrail."""
