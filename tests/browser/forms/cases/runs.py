from tests.browser.forms.table import Case, form, opens
from tests.runs.family import Family, launch
from tests.support.worker import call


def failed_run(api, model):
    run_id = api.send(api.agent())
    model.fail(model.request(), "Bad key", error_type="http", http_status=401)
    return run_id


def waiting_run(api, model):
    run_id = api.send(api.agent())
    model.calls(call("wait", seconds=600))
    return run_id


def new_runs(api):
    """A function that counts the runs that were started since this call."""
    before = len(api.get("/runs"))
    return lambda: len(api.get("/runs")) - before


def events(api, run_id, event_type):
    return lambda: sum(event["event_type"] == event_type for event in api.get(f"/runs/{run_id}/events"))


@form("run-steer")
def steer(api, model):
    run_id = waiting_run(api, model)
    return Case(f"runs/{run_id}", "Steer", events(api, run_id, "message_received"), {"Steer this run": "Be brief"})


@form("run-follow-up")
def follow_up(api, model):
    return Case(f"runs/{failed_run(api, model)}", "Send", new_runs(api), {"Follow-up message": "Once more"})


@form("run-answer")
def answer_a_child(api, model):
    family = Family(api, model).start()
    family.does("Lead", launch())
    child = family.does("Your part", call("ask_parent", question="Which year?"))["run_id"]
    return Case(f"runs/{child}", "Answer", events(api, child, "tool_result"), {"Your answer": "1999"})


@form("run-feedback")
def give_feedback(api, model):
    path = f"runs/{failed_run(api, model)}"
    typed, reveal = {"Your comment": "Too slow"}, opens("Add a comment")
    return Case(path, "Bad answer", lambda: len(api.get(f"/{path}/feedback")), typed, reveal)


@form("run-retry")
def retry(api, model):
    return Case(f"runs/{failed_run(api, model)}", "Retry", new_runs(api))


@form("run-retry-again")
def retry_again(api, model):
    api.post(f"/runs/{(run_id := failed_run(api, model))}/retry")
    return Case(f"runs/{run_id}", "Retry again", new_runs(api), reveal=opens("Retry again"))


@form("run-fork")
def fork(api, model):
    return Case(f"runs/{failed_run(api, model)}/fork", "Fork", new_runs(api), {"Then say": "Another way"})


@form("run-cancel")
def cancel(api, model):
    run_id = waiting_run(api, model)
    return Case(f"runs/{run_id}", "Cancel", events(api, run_id, "run_cancelled"), reveal=opens("Cancel run"))


@form("conversation-delete")
def delete_conversation(api, model):
    path, reveal = f"runs/{failed_run(api, model)}", opens("More for this run", "Delete the conversation")
    return Case(path, "Delete the conversation", lambda: 1 - len(api.get("/runs")), reveal=reveal)


@form("runs-batch")
def retry_ticked_runs(api, model):
    tick = f"Select run {failed_run(api, model)}"

    def reveal(page):
        if page.get_by_label(tick).is_checked():  # The bar is shown only once a row is ticked.
            opens("Retry")(page)

    return Case("runs", "Retry the selected runs", new_runs(api), {tick: True}, reveal)
