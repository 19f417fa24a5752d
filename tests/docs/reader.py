"""Plays a person who follows one page from top to bottom, as the admin of the tenant `acme`."""

import re

from handrail_server.agents.yaml_text import read_yaml
from tests.docs.terminal import address_of
from tests.support import databases
from tests.support.api import Api

_SERVING = re.compile(r"Handrail is serving at (\S+)\n")
_FILE_NAME = re.compile(r"# (\w+\.(?:yaml|py))\n")
"""A block that begins with such a comment is a file for the reader to save."""


class Reader:
    def __init__(self, server, terminal, stack):
        self.server, self.terminal, self._stack = server, terminal, stack
        self.api = None
        self.followed = []
        self.stand_ins = {}
        """Maps the manual's made-up values, such as hosts, to the test's own. Nothing else in a block is changed."""
        self.stand_in("http://127.0.0.1:8000", server.url)
        terminal.env |= {name: value for name, value in server.env.items() if name.startswith("HANDRAIL_")}
        terminal.env["HANDRAIL_URL"] = server.url

    def enter(self, context):
        """Enters the context, and leaves it when the page is finished."""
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
        """Sets up what the quick start leaves behind: a key, a default model, the agent `assistant` and one run."""
        self.sign_in(key)
        free = {"input_usd_per_mtok": 0, "output_usd_per_mtok": 0}
        self._model_id = self.api.post("/models", name="main", provider="scripted", default=True, **free)["id"]
        self.agent_id = self.api.agent("assistant", model=None)
        self.run_id = self.api.reaches(self.api.send(self.agent_id), "completed")["id"]
        self.terminal.env |= {"HANDRAIL_KEY": key, "AGENT_ID": str(self.agent_id), "RUN_ID": str(self.run_id)}

    def leave_the_server(self):
        """Forgets the shared server, before a block that makes an installation of its own."""
        for name in ("HANDRAIL_DATA_DIR", "HANDRAIL_DATABASE_URL", "HANDRAIL_KEY"):
            self.terminal.env.pop(name, None)

    def script(self, **steps_by_agent):
        """Has the default model play these steps for each agent. The agents themselves stay as the page made them."""
        scenes = [{"agent": agent, "steps": steps} for agent, steps in steps_by_agent.items()]
        self.api.put(f"/models/{self._model_id}", script=scenes)

    def rehearse(self, agent, *steps):
        """Creates an agent with a model of its own that plays these steps, and returns the agent's id."""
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
        """Runs a block that has no scene. YAML and JSON are applied as agent files."""
        if file := _FILE_NAME.match(block.text):
            return self.write(file[1], self.text(block))
        match block.language:
            case "sh":
                return self.shell(self.text(block))
            case "python":
                return self.python(block)
            case "yaml" | "json":
                return self.api.post("/apply", **self.data(block))
        raise AssertionError(f"Nothing runs a block of '{block.language}'. Give it a scene, or excuse it.")

    def shell(self, script, **keys):
        """Returns the script's output once it has ended, has started a server, or has connected a new worker."""
        before = self._workers()
        return self.terminal.run(
            script, is_up=lambda printed: _SERVING.search(printed) or self._workers() - before, **keys
        )

    def python(self, block, before="", after="", **keys):
        """Runs a Python block. `before` defines the names that the block expects its reader to have."""
        self.write(name := f"line_{block.line}.py", f"{before}\n{self.text(block)}\n{after}\n")
        return self.shell(f"python {name}", **keys)

    def served_at(self, printed):
        self.terminal.own.add(address_of(url := _SERVING.search(printed)[1]))
        return url

    def _workers(self):
        return {worker["worker_id"] for worker in self.api.get("/workers")} if self.api else set()
