"""Just enough of the Redis protocol to tell where a frame ends and what it is."""

import hashlib
import re
from dataclasses import dataclass

_SCRIPT_HEADER = re.compile(rb"-- watchlock \S+ (\S+)")
_verbs_by_sha = {}


async def read_frame(reader):
    """Returns the next frame's bytes and its value: bytes, None or a list of values."""
    line = await reader.readuntil(b"\r\n")
    marker, rest = line[:1], line[1:-2]
    if marker not in b"$=!*>~%":
        return line, rest
    size = int(rest)
    if size < 0:
        return line, None
    if marker in b"$=!":
        body = await reader.readexactly(size + 2)
        return line + body, body[:-2]
    items = [await read_frame(reader) for _ in range(size * 2 if marker == b"%" else size)]
    return line + b"".join(raw for raw, _ in items), [value for _, value in items]


@dataclass
class Command:
    """A client's request. `verb` comes from the first line of a watchlock script."""

    name: str
    args: list
    keys: tuple = ()
    verb: str | None = None
    unknown_script: bool = False

    @classmethod
    def parse(cls, frame):
        name, *args = frame if isinstance(frame, list) else frame.split()
        command = cls(name.decode().upper(), [arg.decode(errors="replace") for arg in args])
        if command.name == "SCRIPT" and command.args[0].upper() == "LOAD":
            _learn(args[1])
        elif command.name in ("EVAL", "EVALSHA"):
            sha = _learn(args[0]) if command.name == "EVAL" else command.args[0].lower()
            command.keys = tuple(command.args[2 : 2 + int(args[1])])
            command.unknown_script = sha not in _verbs_by_sha
            command.verb = _verbs_by_sha.get(sha)
        return command


def _learn(source):
    sha = hashlib.sha1(source).hexdigest()
    header = _SCRIPT_HEADER.match(source)
    _verbs_by_sha[sha] = header[1].decode() if header else None
    return sha
