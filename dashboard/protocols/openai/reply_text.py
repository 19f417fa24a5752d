"""Makes one text of all that a model writes for one request, over several steps and attempts."""

from handrail_server.tenants.base.pubsub import TextDelta


class TextDiverged(Exception):
    """Some of a failed attempt's text was sent, and the attempt that succeeded began differently."""


class StreamedText:
    """A stream can't take anything back. So text before a denied call stays, and the next step is a new paragraph."""

    def __init__(self) -> None:
        self.whole = ""
        self._of_step = ""
        """What has been sent of the present step."""
        self._attempt = 0
        """The attempt that wrote it."""
        self._has_failed = False
        self._separator = ""

    def add_delta(self, delta: TextDelta) -> str:
        """Returns what to send. After a missing piece or a failed attempt, the rest waits for the whole reply."""
        if not self._of_step:
            self._attempt = delta.attempt
        if delta.attempt != self._attempt or delta.offset != len(self._of_step):
            return ""
        return self._send(delta.text)

    def fail_attempt(self) -> None:
        self._has_failed = bool(self._of_step)

    def end_step(self, content: str, *, is_cut: bool) -> str:
        """Returns what is left to send of the step's reply. The step after a cut one continues in mid-sentence."""
        sent, rest = self._of_step, ""
        if content.startswith(sent):
            rest = content[len(sent) :]
        elif content.lstrip().startswith(sent.strip()):
            rest = content.lstrip()[len(sent.strip()) :]
        elif self._has_failed or not sent.rstrip().endswith(content.strip()):  # It may have begun with thinking.
            raise TextDiverged
        piece = self._send(rest)
        self._of_step, self._has_failed = "", False
        self._separator = "\n\n" if self.whole and not is_cut else ""
        return piece

    def _send(self, text: str) -> str:
        piece = self._separator + text if text and not self._of_step else text
        self._of_step += text
        self.whole += piece
        return piece
