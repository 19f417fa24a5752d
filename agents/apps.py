from django.apps import AppConfig


class AgentsConfig(AppConfig):
    name = "handrail_server.agents"

    def ready(self) -> None:
        from handrail_server.agents import policing
        from handrail_server.tenants import tenancy

        tenancy.tenant_created.connect(policing.give_first_policy)
