"""Reading a text file in blocks of whole lines."""

from typing import TextIO

from streamrasch.core.errors import InputError

BLOCK_CHARS = 1 << 21
MAX_LINE_CHARS = 1 << 24


class Lines:
    """Reads a text stream, refuses binary data, and keeps the number of the next line in `next_line`."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._ahead = ""
        self.next_line = 1

    def peek(self) -> str:
        """The start of what `block` will give; it may end inside a line."""
        self._ahead = self._ahead or self._checked(self._stream.read(BLOCK_CHARS))
        return self._ahead

    def block(self) -> str:
        """About BLOCK_CHARS of whole lines, or "" at the end."""
        text, self._ahead = self.peek(), ""
        self.next_line += text.count("\n")
        return text if text.endswith("\n") else text + self.line()

    def line(self) -> str:
        """One more line. Call it only after `block`, since it does not see text that `peek` is holding."""
        text = self._checked(self._stream.readline(MAX_LINE_CHARS))
        if len(text) == MAX_LINE_CHARS:
            raise InputError(f"line {self.next_line} is longer than the limit of {MAX_LINE_CHARS} characters")
        self.next_line += text.endswith("\n")
        return text

    def rest(self, most: int) -> str:
        """All that is left, which may be at most `most` characters."""
        parts, size = [], 0
        while size <= most and (part := self.peek()):
            parts.append(part)
            size += len(part)
            self._ahead = ""
        if size > most:
            raise InputError(f"it is one JSON document of over {most} characters; save it as JSON Lines")
        return "".join(parts)

    def _checked(self, text: str) -> str:
        if (at := text.find("\0")) >= 0:
            line = self.next_line + text.count("\n", 0, at)
            raise InputError(
                f"it is binary or damaged: line {line} holds a NUL byte. For UTF-16, pass --encoding utf-16"
            )
        return text
