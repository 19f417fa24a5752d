"""A conversation as a user of norns-sdk would hold it. It prints what it saw, as JSON."""

import json
import sys

from norns import NornsClient

with NornsClient(sys.argv[1]) as client:
    asked = client.send_message("support", "Where is my order?", conversation_key="slack:C1/7", wait=True, timeout=90)
    client.reply(asked.run_id, "A-17")
    while (run := client.get_run(asked.run_id)).status not in ("completed", "failed"):
        pass
    seen = {
        "question": asked.waiting_for.question,
        "output": run.output,
        "events": [event.event_type for event in client.get_events(run.run_id)],
        "runs": [each.run_id for each in client.list_runs(status="completed", agent_id=run.agent_id)],
        "messages": client.get_conversation("support", "slack:C1/7").message_count,
    }
    client.delete_conversation("support", "slack:C1/7")
    print(json.dumps({**seen, "left": client.list_conversations("support")}))
