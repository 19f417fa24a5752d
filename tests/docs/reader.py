"""Someone who follows one page from top to bottom, as the admin of the tenant `acme`."""

import re

from handrail_server.agents.yaml_text import read_yaml
from tests.docs.terminal import address_of
from tests.support import databases
from tests.support.api import Api

_SERVING = re.compile(r"Handrail is serving at (\S+)\n")


class Reader:
    def __init__(self, server, terminal, stack):
        self.server, self.terminal, self._stack = server, terminal, stack
        self.api = None
        self.followed = []
        self.stand_ins = {}
        """The only changes to a block's text: for what the manual makes up, such as a host, the test's own."""
        self.stand_in("http://127.0.0.1:8000", server.url)
        terminal.env |= {name: value for name, value in server.env.items() if name.startswith("HANDRAIL_")}
        terminal.env["HANDRAIL_URL"] = server.url

    def enter(self, context):
        """It lasts as long as the page."""
        return self._stack.enter_context(context)

    def stand_in(self, made_up, real):
        self.stand_ins[made_up] = real
        if "://" in real:
            self.terminal.own.add(address_of(real))

    def new_database(self):
        return self.enter(databases.created(databases.unused_url()))

    def sign_in(self, key, url=None):
        self.api = self.enter(Api(url or self.server.url, key))

    def settle(self, key):
        """What the pages take for granted: a key, a default model, the agent `support`, and a run of it."""
        self.sign_in(key)
        free = {"input_usd_per_mtok": 0, "output_usd_per_mtok": 0}
        self.api.post("/models", name="house", provider="scripted", model_id="scripted", default=True, **free)
        self.agent_id = self.api.agent("support", model=None)
        self.run_id = self.api.reaches(self.api.send(self.agent_id), "completed")["id"]
        self.terminal.env |= {"HANDRAIL_KEY": key, "AGENT_ID": str(self.agent_id), "RUN_ID": str(self.run_id)}

    def leave_the_server(self):
        """For a block that makes an installation of its own."""
        for name in ("HANDRAIL_DATA_DIR", "HANDRAIL_DATABASE_URL", "HANDRAIL_KEY"):
            self.terminal.env.pop(name, None)

    def rehearse(self, agent, *steps):
        """Gives the agent a model that plays these steps, and returns the agent's id."""
        model = {"name": f"{agent}-script", "provider": "scripted", "script": [{"steps": steps}]}
        self.api.post("/apply", models=[model], agents=[{"name": agent, "model": model["name"]}])
        return self.id_of(agent)

    def id_of(self, agent):
        return next(each["id"] for each in self.api.get("/agents") if each["name"] == agent)

    def answer_of(self, agent_id, message="Hello"):
        return self.api.reaches(self.api.send(agent_id, message), "completed")["output"]

    def write(self, name, text):
        (path := self.terminal.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")

    def text(self, block):
        self.followed.append(block)
        text = block.text
        for made_up, real in self.stand_ins.items():
            text = text.replace(made_up, real)
        self.terminal.require_own_addresses(text)
        return text

    def data(self, block):
        return read_yaml(self.text(block))

    def follow(self, block):
        """What a block gets unless `scenes.py` says more. Data is taken for an agent file."""
        match block.language:
            case "sh":
                return self.shell(self.text(block))
            case "python":
                return self.python(block)
            case "yaml" | "json":
                return self.api.post("/apply", **self.data(block))
        raise AssertionError(f"Nothing runs a block of '{block.language}'. Give it a scene, or excuse it.")

    def shell(self, script, **keys):
        """It returns when the script has ended, has begun to serve, or has brought a new worker."""
        before = self._workers()
        return self.terminal.run(
            script, is_up=lambda printed: _SERVING.search(printed) or self._workers() - before, **keys
        )

    def python(self, block, before="", after="", **keys):
        """`before` defines the names that the block leaves to its reader."""
        self.write(name := f"line_{block.line}.py", f"{before}\n{self.text(block)}\n{after}\n")
        return self.shell(f"python {name}", **keys)

    def served_at(self, printed):
        self.terminal.own.add(address_of(url := _SERVING.search(printed)[1]))
        return url

    def _workers(self):
        return {worker["worker_id"] for worker in self.api.get("/workers")} if self.api else set()
