from django.apps import AppConfig


class AgentsConfig(AppConfig):
    name = "handrail_server.agents"

    def ready(self) -> None:
        from handrail_server.agents.policies import tenant_policy
        from handrail_server.tenants import tenancy

        tenancy.tenant_created.connect(tenant_policy.create_default_policy)
