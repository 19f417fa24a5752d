"""Writes one session as a conversation: the start and end of each run, and its exchanges with its children."""

import secrets
from contextlib import suppress

from handrail.text import read_json
from handrail.wire import UserMessage, to_json
from handrail_server.integrations.tantra import journal as j
from handrail_server.integrations.tantra import steps
from handrail_server.integrations.tantra.recorder import EventRecorder
from handrail_server.integrations.tantra.trees import Launch, Run, Session, as_name
from handrail_server.integrations.tantra.turns import Call, Sample, Turn
from handrail_server.runs.engine.core import events as e
from handrail_server.runs.engine.core.inputs import StartRun
from handrail_server.runs.engine.core.state import ChildReport, Origin
from handrail_server.runs.engine.model.transcript import Place

_Ending = e.RunCompleted | e.RunFailed | e.RunCancelled


class SessionWriter:
    """Writes a session's runs.

    Write a parent before its children, because writing the parent sets the `launch` of their runs.
    """

    def __init__(
        self, session: Session, parent: Session | None, recorder: EventRecorder, key: str, version: int
    ) -> None:
        self._session, self._parent, self._recorder = session, parent, recorder
        self._key, self._version = key, version
        self._input_places: dict[str | None, Place] = {}

    def write(self) -> None:
        recorder, header, launch = self._recorder, self._session.header, None
        for run in self._session.runs:
            launch = run.launch or launch
            recorder.advance_to(launch.at if launch else 0)
            is_last = run is self._session.runs[-1]
            if is_last and recorder.state.run and not self._session.children:
                # Without this, the last run would seem to have taken as long as the whole conversation.
                recorder.advance_to(header.updated_ms)
            has_begun = self._record_start(run, launch or Launch((), (), secrets.token_hex(16), 0))
            for turn in run.turns if has_begun else ():
                self._record_turn(turn, is_first=turn is run.turns[0])
            recorder.advance_to(header.updated_ms if is_last else 0)
            ending = _ending_of(run.turns[-1], is_child=self._parent is not None)
            if isinstance(ending, e.RunCancelled) and has_begun:
                recorder.record(e.CancelRequested("Tantra" if run.turns[-1].ending else "the import", force=True))
            recorder.record(ending if has_begun else e.RunCancelled(getattr(ending, "error", ""), run.id))
            recorder.write()
        for child in self._session.children.values():  # The parent's journal may end before it records the launch.
            child.runs[0].launch = child.runs[0].launch or self._child_launch()

    def _record_start(self, run: Run, launch: Launch) -> bool:
        """Records the start of a run. Returns False if the run was queued and never started."""
        recorder, header, turn = self._recorder, self._session.header, run.turns[0]
        relayed = turn.relayed
        is_from_parent = relayed and relayed.session_id == header.parent_id
        text = relayed.text if relayed and is_from_parent else turn.input
        text = text if text.strip() else "[An empty message]"
        metadata, name = ({"title": header.title} if header.title else {}) | header.metadata, self._session.name
        recorder.begin(
            StartRun(run.id, text, self._key, "import", metadata=metadata, name=name, lineage=launch.lineage)
        )
        if not turn.started and recorder.state.run:
            recorder.record(e.RunQueued(run.id))
            return False
        origin = Origin(
            run_id=run.id,
            agent_version=self._version,
            name=name,
            model=as_name(next((sample.model for sample in turn.samples), header.model or "")),
            conversation_key=self._key,
            secret=secrets.token_hex(16),
            root_id=recorder.conversation.root_id,
            trace_id=launch.trace_id,
            metadata=metadata,
            parent_id=self._parent.conversation_id if self._parent else None,
            lineage=launch.lineage,
            ancestors=launch.ancestors,
        )
        self._input_places[turn.id] = recorder.state.place_for_input()
        recorder.record(e.RunStarted(origin, UserMessage(text), recorder.state.place_for_input()))
        return True

    def _record_turn(self, turn: Turn, *, is_first: bool) -> None:
        if not is_first:
            self._record_child_input(turn)
        for step in turn.steps:
            if isinstance(step, Sample):
                steps.record_sample(self._recorder, step, self._record_launch)
            else:
                floor = self._input_places.get(step.floor_turn_id, self._input_places[turn.id])
                steps.record_summary(self._recorder, step.summary, floor)

    def _record_launch(self, call_id: str, call: Call) -> None:
        """Records the child's run that a tool call started, if any.

        `spawn` starts a first run, and `send` a later one.
        """
        children, run = self._session.children, None
        if child := children.get(call.child_id or ""):
            self._recorder.advance_to(child.header.created_ms)
            run = child.runs[0]
        elif call.requested.name == "send" and call.result and isinstance(receipt := call.result.result, dict):
            child = children.get(_hex(call.requested.args.get("agent_id")))
            found = child.find_turn(_hex(receipt.get("command_id"))) if child else None
            run = found[0] if found else None
        if child and run and run.launch is None:
            run.launch = self._child_launch()
            self._recorder.record(
                e.SubagentLaunched(call_id, child.agent, child.conversation_id, run.id, child.name, "background")
            )

    def _child_launch(self) -> Launch:
        """The launch of a child that the current run starts now."""
        origin = self._recorder.run.origin
        ancestors = (*origin.ancestors, self._session.agent_id)
        return Launch((*origin.lineage, origin.run_id), ancestors, origin.trace_id, self._recorder.now)

    def _record_child_input(self, turn: Turn) -> None:
        """Records the message or report from a child that started this turn."""
        recorder, relayed = self._recorder, turn.relayed
        assert relayed
        text, sender = turn.input, "Tantra"
        if recorder.run.children:
            recorder.record(e.TurnEnded())
        if (child := self._session.children.get(relayed.session_id)) and relayed.status is None:
            text = f"Message from your sub-agent {child.name}:\n{relayed.text}"
            sender = f"child:{child.conversation_id}"
        elif child and (found := _reported_turn(child, relayed.status, relayed.text)):
            run, reported = found
            report = _report(child, run, reported)
            recorder.advance_to(child.header.updated_ms if reported is child.runs[-1].turns[-1] else 0)
            busy = recorder.run.children.get(child.conversation_id)
            if busy and busy.run_id == run.id and reported is run.turns[-1]:
                recorder.record(e.SubagentEnded(child.conversation_id, run.id, report.status))
            text, sender = f"Reports from your sub-agents:\n{to_json(report)}", "children"
        self._input_places[turn.id] = recorder.state.place_for_input()
        recorder.record(e.MessageReceived(UserMessage(text), recorder.state.place_for_input(), sender))


def _reported_turn(child: Session, status: str | None, text: str) -> tuple[Run, Turn] | None:
    """The child's turn that a report is about, and its run."""
    if status == "finished":
        endings = (turn.ending for run in child.runs for turn in run.turns if isinstance(turn.ending, j.TurnCompleted))
        return child.find_turn(next((each.turn_id for each in endings if each.stop_reason == "finished"), None))
    with suppress(ValueError, TypeError, KeyError):
        return child.find_turn(_hex(read_json(text)["turn_id"]))
    return None


def _report(child: Session, run: Run, turn: Turn) -> ChildReport:
    about, ending = (child.conversation_id, run.id, child.name), _ending_of(turn, is_child=True)
    if isinstance(ending, e.RunCompleted):
        return ChildReport(*about, "idle") if ending.idle else ChildReport(*about, "completed", ending.output)
    return ChildReport(*about, "failed" if isinstance(ending, e.RunFailed) else "cancelled", error=ending.error)


def _ending_of(turn: Turn, *, is_child: bool) -> _Ending:
    match turn.ending:
        case j.TurnCompleted(stop_reason="max_steps"):
            return e.RunFailed(f"The turn had not finished after max_steps={len(turn.samples)} in Tantra.", "max_steps")
        case j.TurnCompleted(stop_reason="finished" | "output" as reason, output=output):
            return e.RunCompleted(steps.as_text(output), closes=reason == "finished")
        case j.TurnCompleted():
            return e.RunCompleted("".join(sample.text for sample in turn.samples[-1:]), idle=is_child)
        case j.TurnFailed(error=error):
            return e.RunFailed(error, "model_error")
        case j.TurnCancelled(reason=reason):
            return e.RunCancelled(f"Cancelled in Tantra{'' if reason == 'cancelled' else f' ({reason})'}.")
        case j.TurnInterrupted(reason=reason):
            return e.RunCancelled(f"Interrupted in Tantra ({reason}).")
    return e.RunCancelled("Unfinished in Tantra when it was imported.")


def _hex(uuid: object) -> str:
    return str(uuid).replace("-", "").lower()
