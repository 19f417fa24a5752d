"""The `scripted` provider, which plays a script instead of calling a model. It keeps no state between calls."""

import asyncio
import re
from itertools import takewhile
from typing import Any

from pydantic import TypeAdapter, ValidationError

from handrail.providers.scripted import Scene, Step
from handrail.text import read_json
from handrail.wire import (
    MIB,
    AssistantMessage,
    Failure,
    Message,
    ModelReply,
    ModelTask,
    ProposedCall,
    ToolMessage,
    Usage,
    UserMessage,
    to_json,
    unsent_failure,
)
from handrail.worker.connection import OnText

MAX_FILLED_CHARS = 4 * MIB
CHARS_PER_TOKEN = 4

_PLACEHOLDER = re.compile(r"\{(input|result|file|files)\}")
_WORD = re.compile(r"\S+\s*|\s+")
_MAX_PIECES = 2000
_read_script = TypeAdapter(list[Scene]).validate_python


class _TooLong(Exception):
    pass


async def play(task: ModelTask, script: list[dict[str, Any]], on_text: OnText) -> ModelReply | Failure:
    if task.purpose == "compact":
        return _reply(task, _summary(task))
    run_input = next((message.content for message in reversed(task.messages) if isinstance(message, UserMessage)), "")
    result = _last_results(task.messages)
    try:
        step = _choose_step(_read_script(script), task, run_input, result)
        fill = _Filler(_latest_file_ids(task.messages), input=run_input, result=result)
        text = fill(step.say or "")
        calls = tuple(ProposedCall(call.name, fill(call.arguments)) for call in step.calls)
    except ValidationError as error:
        fault = error.errors()[0]
        return unsent_failure(f"The script is wrong at {'.'.join(map(str, fault['loc']))}: {fault['msg']}")
    except _TooLong:
        return unsent_failure(f"The script's step fills in more than {MAX_FILLED_CHARS} characters.")
    if not step.error and (setting := _broken_setting(task.settings, text, calls)):
        return unsent_failure(f"Step {task.step} of the script doesn't do what the request's `{setting}` demands.")
    await _stream_text(text, step.delay, on_text)
    if step.error:
        return Failure(f"The provider answered {step.error.status}: {step.error.message}", "http", step.error.status)
    return _reply(task, text, calls)


def _broken_setting(settings: dict[str, Any], text: str, calls: tuple[ProposedCall, ...]) -> str | None:
    """A script can't adapt to a request, so a step that no real model could give in reply is refused."""
    choice, names = settings.get("tool_choice"), {call.name for call in calls}
    if choice and (bool(calls) == (choice == "none") or (isinstance(choice, list) and not names.issubset(choice))):
        return "tool_choice"
    if len(calls) > 1 and "parallel_tool_calls" in settings.get("from_caller", {}).get("settings", ()):
        return None if settings["parallel_tool_calls"] else "parallel_tool_calls"
    if "output" in settings and not calls:
        try:
            read_json(text)
        except ValueError:
            return "output"
    return None


def _summary(task: ModelTask) -> str:
    size = sum(len(message.content) for message in task.messages)
    return f"The scripted model can't summarise. It was given {size} characters of earlier history."


def _reply(task: ModelTask, text: str, calls: tuple[ProposedCall, ...] = ()) -> ModelReply:
    written = _tokens(text, calls)
    usage = Usage(_tokens(task.system_prompt, task.tools, task.messages), min(written, task.max_tokens or written))
    return ModelReply(text, calls or None, "tool_call" if calls else "stop", usage)


def _choose_step(scenes: list[Scene], task: ModelTask, run_input: str, result: str) -> Step:
    scene = next((scene for scene in scenes if scene.fits(task.agent, run_input)), None)
    if scene is None:
        return Step(say="This is the scripted model, which has no scene for this message. You said: {input}")
    if task.step > len(scene.steps):
        return Step(say="{result}" if result.strip() else "The scripted model has no more steps.")
    return scene.steps[task.step - 1]


def _last_results(messages: list[Message]) -> str:
    """The results of the tool calls since the model's last turn, one on each line."""
    turn = list(takewhile(lambda message: not isinstance(message, AssistantMessage), reversed(messages)))
    return "\n".join(_unwrap_report(message.content) for message in reversed(turn) if isinstance(message, ToolMessage))


def _latest_file_ids(messages: list[Message]) -> list[str]:
    """The ids of the files in the latest message or tool result that has any."""
    lists = (message.files for message in reversed(messages) if not isinstance(message, AssistantMessage))
    return [ref.id for ref in next(filter(None, lists), ())]


def _unwrap_report(content: str) -> str:
    """The output or error from a sub-agent's report. Any other tool result is returned unchanged."""
    try:
        report = read_json(content)
    except ValueError:
        return content
    if isinstance(report, dict) and "child_id" in report:
        for key in ("output", "error"):
            if (value := report.get(key)) is not None:
                return value if isinstance(value, str) else to_json(value)
    return content


class _Filler:
    """Fills in `{input}`, `{result}`, `{file}` and `{files}`, in one pass.

    The total is limited, because a small script could otherwise repeat a large input until memory runs out.
    """

    def __init__(self, file_ids: list[str], **values: str) -> None:
        self._file_ids = file_ids
        self._values = values | ({"file": file_ids[0], "files": ", ".join(file_ids)} if file_ids else {})
        self._budget = MAX_FILLED_CHARS

    def __call__(self, value: Any) -> Any:
        if isinstance(value, str):
            return _PLACEHOLDER.sub(self._substitute, value)
        if isinstance(value, dict):
            return {key: self._file_ids if item == "{files}" else self(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self(item) for item in value]
        return value

    def _substitute(self, placeholder: re.Match[str]) -> str:
        text = self._values.get(placeholder[1], placeholder[0])
        self._budget -= len(text)
        if self._budget < 0:
            raise _TooLong
        return text


async def _stream_text(text: str, seconds: float, on_text: OnText) -> None:
    """Stream `text` word by word, spread over `seconds`."""
    # After _MAX_PIECES words the rest is sent as one piece, so that a very long text can't keep the worker busy.
    pieces = [word[0] for word, _ in zip(_WORD.finditer(text), range(_MAX_PIECES), strict=False)]
    if rest := text[sum(map(len, pieces)) :]:
        pieces.append(rest)
    now = asyncio.get_running_loop().time
    start = now()
    for sent, piece in enumerate(pieces, 1):
        on_text(piece)
        if seconds:
            await asyncio.sleep(start + seconds * sent / len(pieces) - now())
    if not pieces:
        await asyncio.sleep(seconds)


def _tokens(*values: Any) -> int:
    return len(to_json(values)) // CHARS_PER_TOKEN
