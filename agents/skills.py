"""A tenant's skills."""


def index_of(tenant_id: int) -> dict[str, str]:
    """Each skill's description, in order of name."""
    return {}


def read_for_model(tenant_id: int, name: str, file: str | None) -> str:
    """The skill's instructions, or one of its files. Raises a Refusal that the model can act on."""
    raise NotImplementedError
