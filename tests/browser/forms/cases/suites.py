from tests.browser.forms.table import Case, form, opens

NEVER_WAIT = {"kind": "must_not_call", "tool": "wait"}


def recorded_run(api, model):
    run_id = api.send(api.agent())
    model.finishes()
    return api.reaches(run_id, "completed")["id"]


def new_suite(api, model):
    run_id = recorded_run(api, model)
    id = api.post("/suites", name="gate", agent="helper")["id"]
    api.put(f"/suites/{id}/runs/{run_id}", checks=[])
    return id, run_id


@form("suite-add-run")
def add_run(api, model):
    return Case(
        f"runs/{recorded_run(api, model)}/suite",
        "Add to suite",
        typed={"Suite": "gate", "The output contains": "done"},
        effects=lambda: sum(suite["checks"] for suite in api.get("/suites")),
    )


@form("suite-checks")
def edit_checks(api, model):
    id, run_id = new_suite(api, model)

    def count(kind):
        return sum(check["kind"] == kind for check in api.get(f"/suites/{id}/runs/{run_id}")["checks"])

    return Case(
        f"suites/{id}/checks/{run_id}",
        "Save",
        typed={"The output contains": "done"},
        effects=lambda: count("output_contains"),
        edit_elsewhere=lambda: api.put(f"/suites/{id}/runs/{run_id}", checks=[NEVER_WAIT]),
        keeps_that_edit=lambda: count("must_not_call") == 1,
    )


@form("suite-remove-run")
def remove_run(api, model):
    id, run_id = new_suite(api, model)
    path = f"suites/{id}/checks/{run_id}"
    return Case(path, "Remove", reveal=opens("Remove"), effects=lambda: 1 - api.get(f"/suites/{id}")["runs"])


@form("suite")
def edit_suite(api, model):
    id, _ = new_suite(api, model)
    return Case(
        f"suites/{id}/settings",
        "Save",
        typed={"Name": "mine"},
        effects=lambda: api.get(f"/suites/{id}")["name"] == "mine",
        edit_elsewhere=lambda: api.put(f"/suites/{id}", judge="theirs"),
        keeps_that_edit=lambda: api.get(f"/suites/{id}")["judge"] == "theirs",
    )


@form("suite-delete")
def delete_suite(api, model):
    path = f"suites/{new_suite(api, model)[0]}/settings"
    return Case(path, "Delete", reveal=opens("Delete"), effects=lambda: 1 - len(api.get("/suites")))
