"""Hides secrets in a command or an error message before it is stored or shown."""

import re
import shlex
from collections.abc import Sequence

from gputop_lock.base.text import name_parts

MASK = "***"
_READ_LIMIT = 8192  # far more than is ever stored

_SECRET_WORDS = {"key", "keys", "pass", "pw", "pat", "auth", "authorization", "credential", "credentials", "secrets"}
_SECRET_ENDINGS = ("token", "secret", "password", "passwd", "passphrase", "apikey", "accesskey", "secretkey")
# A name that ends in one of these describes a secret, or a model's tokens, without being one.
_HARMLESS_LAST_WORDS = {
    *("file", "path", "dir", "stdin", "name", "type", "len", "length"),
    *("count", "limit", "size", "dim", "budget", "ids", "id"),
}

_NAME = re.compile(
    r"""(?<![\w.-])(?:
        (?P<assigned>[\w.+-]+)(?:=|\\?["']\s*:\s*)      # NAME=, --name=, and "name": in JSON
      | (?P<flag>--?[A-Za-z][\w.-]*)(?:\s|\\\n)+(?!--|\s)
      | (?P<header>[A-Za-z][\w-]*):[ ]+(?:(?i:bearer|basic|token)[ ]+)?
    )""",
    re.VERBOSE,
)
_SHELL_WORD = re.compile(r"""(?:\\.|"(?:\\.|[^"\\])*"?|'[^']*'?|[^\s;&|<>()"'\\])+""", re.DOTALL)
_BARE_WORD = re.compile(r"""[^\s"']+""")
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)[^\s/]+(?=@)")


def is_secret_name(name: str) -> bool:
    words = name_parts(name[-300:])
    if not words or words[-1] in _HARMLESS_LAST_WORDS or words[0] in ("num", "max", "min"):
        return False
    return any(word in _SECRET_WORDS or word.endswith(_SECRET_ENDINGS) for word in words)


def mask_line(line: str) -> str:
    """A shell line with the values of secret-looking flags and variables, and passwords in URLs, masked."""
    line = _URL_PASSWORD.sub(rf"\1{MASK}", line[:_READ_LIMIT])
    pieces, done = [], 0
    for name in _NAME.finditer(line):
        if name.start() < done or not is_secret_name(name["assigned"] or name["flag"] or name["header"]):
            continue
        quoted = line[name.end() : name.end() + 1] in ("'", '"')
        if value := (_BARE_WORD if name["header"] and not quoted else _SHELL_WORD).match(line, name.end()):
            pieces += [line[done : name.end()], MASK]
            done = value.end()
    return "".join(pieces) + line[done:]


def mask_message(line: str) -> str:
    """An error message, masked. `KeyError` names no secret, and a parser quotes a bad value far from its flag."""
    exception = re.match(r"[\w.]*(?:Error|Exception): ", line)
    head = exception[0] if exception else ""
    rest = mask_line(line[len(head) :])
    blamed = re.search(r"(?:argument|value for) (['\w/ -]{1,100}): ", rest)
    return head + (rest[: blamed.end()] + MASK if blamed and is_secret_name(blamed[1]) else rest)


def mask_argv(argv: Sequence[str]) -> str:
    """The arguments as one shell line, masked."""
    shown, value_is_secret, length = [], False, 0
    for word in argv:
        name, equals, _ = word.partition("=")
        secret_name = bool(re.fullmatch(r"[\w.+-]{1,200}", name)) and is_secret_name(name)
        if value_is_secret and not word.startswith("--"):
            shown.append(MASK)
        elif secret_name and equals:
            shown.append(f"{name}={MASK}")
        else:
            shown.append(shlex.quote(mask_line(word)))
        value_is_secret = secret_name and not equals and name.startswith("-")
        if (length := length + len(word) + 1) > _READ_LIMIT:
            break
    return " ".join(shown)
