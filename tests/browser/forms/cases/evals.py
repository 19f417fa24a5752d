from tests.browser.forms.table import Case, form, opens


def running_eval(api, model):
    """Its one model call is never answered."""
    agent = api.agent()
    run_id = api.send(agent, "Hello")
    model.finishes("Done.")
    api.reaches(run_id, "completed")
    eval = api.post("/evals", 201, agent=agent, changes={"max_steps": 9}, runs=[run_id])
    return f"evals/{eval['id']}", f"/agents/{agent}"


@form("eval-save")
def save_draft(api, model):
    path, agent = running_eval(api, model)
    return Case(path, "Save as v2", effects=lambda: api.get(agent)["version"] - 1)


@form("eval-cancel")
def cancel_eval(api, model):
    path, _ = running_eval(api, model)
    return Case(path, "Cancel", effects=lambda: api.get(f"/{path}")["status"] == "cancelled")


@form("eval-delete")
def delete_eval(api, model):
    path, _ = running_eval(api, model)
    return Case(path, "Delete", reveal=opens("More for", "Delete"), effects=lambda: 1 - len(api.get("/evals")))
