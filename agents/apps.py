from django.apps import AppConfig


class AgentsConfig(AppConfig):
    name = "agents"

    def ready(self) -> None:
        from agents import policing
        from tenants import tenancy

        tenancy.tenant_created.connect(policing.give_first_policy)
