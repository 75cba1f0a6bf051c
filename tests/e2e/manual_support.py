"""Reads the manual: its pages, their shell commands, and what `berth --help` allows."""

import functools
import re
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import run_berth
from harness.server import REPOSITORY

PAGES = sorted(
    str(path.relative_to(REPOSITORY))
    for pattern in ("*.md", "docs/*.md")
    for path in REPOSITORY.glob(pattern)
)
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
SHELLS = ("sh", "bash", "shell", "console")
# With these, what follows so many operands is the guest's command.
OWN_OPERANDS = {"run": 1, "exec": 2}


def text_of(page: str | Path) -> str:
    return (REPOSITORY / page).read_text()


def prose_of(page: str | Path) -> str:
    return FENCE.sub("", text_of(page))


def blocks_of(page: str, *languages: str) -> list[str]:
    return [body for _, language, body in FENCE.findall(text_of(page)) if language in languages]


def _is_whole(lines: str) -> bool:
    if lines.endswith("\\\n"):
        return False
    # An open here-document is only a warning.
    return not subprocess.run(["bash", "-n"], input=lines, text=True, capture_output=True).stderr


@functools.cache
def statements_of(page: str) -> list[str]:
    """Each whole command of the page's shell blocks."""
    found = []
    for block in blocks_of(page, *SHELLS):
        pending = ""
        for line in block.splitlines(keepends=True):
            pending += line
            if _is_whole(pending):
                found.append(pending.strip())
                pending = ""
        assert not pending, f"{page} has a block that is no shell: {pending}"
    return [each for each in found if each and not each.startswith("#")]


def anchors_of(page: Path) -> set[str]:
    """As Markdown's common renderers name headings."""
    found: set[str] = set()
    for title in re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE):
        name = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        found.add(next(n for n in (name, *(f"{name}-{i}" for i in range(1, 99))) if n not in found))
    return found


@functools.cache
def commands() -> list[str]:
    return re.findall(r"^  ([a-z -]+?) +[A-Z]", run_berth("--help").stdout, re.MULTILINE)


@functools.cache
def flags_of(command: str) -> dict[str, bool]:
    """Whether each takes a value."""
    shown = run_berth(*command.split(), "--help").stdout
    rows = re.findall(r"^  (--[a-z0-9-]+)(?:, (-\w))? (\S?)", shown, re.MULTILINE)
    return {flag: bool(value) for *flags, value in rows for flag in flags if flag}


def calls_in(statement: str) -> Iterator[list[str]]:
    """The arguments of each `berth` that it runs."""
    for inner in re.findall(r"\$\(([^()]*)\)", statement):
        yield from calls_in(inner)
    flat = re.sub(r"\$\([^()]*\)", "VALUE", statement.replace("\\\n", " "))
    lexer = shlex.shlex(flat.partition("<<")[0], posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words: list[str] = []
    for word in [*lexer, ";"]:
        if word and not word.strip("();<>|&"):
            if words[:1] in (["berth"], ["build/berth"]):
                yield words[1:]
            words = []
        elif words or not re.fullmatch(r"sudo|do|then|\w+=.*", word):
            words.append(word)


def mistake_in(arguments: list[str]) -> str | None:
    """What --help does not allow. A group alone, or a placeholder for a command, is no mistake."""
    line = " ".join(arguments) + " "
    command = max((each for each in commands() if line.startswith(f"{each} ")), key=len, default="")
    if not command:
        group = re.split(r"--help |--version |\b[A-Z]+ |\.\.\. ", line)[0]
        return None if any(each.startswith(group) for each in commands()) else "no such command"

    flags, operands = flags_of(command), 0
    words = iter(arguments[len(command.split()) :])
    for word in words:
        if word == "--" or operands == OWN_OPERANDS.get(command):
            break
        name, has_value, _ = word.partition("=")
        if not re.match(r"--?[a-zA-Z]", name):
            operands += 1
            continue
        for flag in [name] if name.startswith("--") else [f"-{letter}" for letter in name[1:]]:
            if flag not in flags:
                return f"{command} has no {flag}"
        if flags[flag] and not has_value:
            next(words, None)
    return None
