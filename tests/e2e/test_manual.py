"""The manual's commands work, its links lead somewhere, and it leaves no command out."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from cli_support import after
from manual_scenes import ATTENDED, SCENES, SHELL_FUNCTIONS, SKIPPED, Scene
from manual_support import (
    PAGES,
    anchors_of,
    blocks_of,
    calls_in,
    commands,
    flags_of,
    mistake_in,
    prose_of,
    statements_of,
    text_of,
)

from harness import TIMEOUT, Server, berth_binary, clean_environment, images, run_berth
from harness.server import REPOSITORY

ON_CONTAINERS = {"BERTH_DEFAULT_RUNTIME": "container", "BERTH_ENABLE_RUNTIME": "container"}
MARK = "\n@@@ "  # in the transcript, before each command's output

independent = pytest.mark.runtime_independent


def runnable(page: str) -> list[str]:
    return [
        statement
        for statement in statements_of(page)
        if not any(re.search(rule, statement) for rule in SKIPPED)
    ]


def script_of(statements: list[str], scene: Scene) -> str:
    lines = [SHELL_FUNCTIONS, 'eval "$(berth env)"', scene.before]
    for number, statement in enumerate(statements):
        player = next((name for rule, name in ATTENDED.items() if re.search(rule, statement)), None)
        lines.append(f"echo '{MARK}{number}'")
        lines += [script for cue, script in scene.meanwhile.items() if cue in statement]
        lines.append(f"{player} {shlex.quote(statement)}" if player else statement)
        lines.append("test $? = 0")  # -e lets the first half of `a && b` fail
    return "\n".join([*lines, f"echo '{MARK}after'", scene.after])


def furnish(home: Path) -> None:
    (home / "build").mkdir(parents=True)
    (home / "build/berth").symlink_to(berth_binary())
    (home / "examples").symlink_to(REPOSITORY / "examples")
    layout = images.Image([images.tar(*images.busybox())]).write_layout(home.parent / "layout")
    subprocess.run(["tar", "-cf", home / "tools.tar", "-C", layout, "."], check=True)


def perform(script: str, server: Server, env: dict[str, str], scratch: Path) -> tuple[int, str]:
    """As on a host where that server has the usual state directory, and no data can be harmed."""
    home, transcript = scratch / "home", scratch / "transcript"
    furnish(home)
    host = f"""
        for place in /var/lib /var/backups /srv /mnt; do
            [ ! -d $place ] || mount -t tmpfs none $place
        done
        ln -s {server.state_dir} /var/lib/berth"""
    own = {
        "PATH": f"{berth_binary().parent}:{os.environ['PATH']}",
        "HOME": str(home),
        "REPOSITORY": str(REPOSITORY),
        "TRANSCRIPT": str(transcript),
    }
    with (
        transcript.open("w") as output,
        subprocess.Popen(
            [*after(host), "bash", "-e", "-o", "pipefail", "-c", script],
            cwd=home,
            env=clean_environment({**env, **own}),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as shell,
    ):
        with contextlib.suppress(subprocess.TimeoutExpired):
            shell.wait(TIMEOUT)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    return shell.returncode, transcript.read_text(errors="replace")


def as_case(page: str):
    needs_vm = SCENES.get(page, Scene()).saves_memory
    return pytest.param(page, marks=pytest.mark.needs("saved_memory") if needs_vm else independent)


@pytest.mark.parametrize("page", [as_case(page) for page in PAGES if runnable(page)])
def test_the_commands_of_a_page_work(page: str, start_server, tmp_path: Path):
    scene, statements = SCENES.get(page, Scene()), runnable(page)
    env = {} if scene.saves_memory else ON_CONTAINERS
    server = start_server("--pool", "0", *scene.flags, env=env)
    status, transcript = perform(script_of(statements, scene), server, env, tmp_path)

    outputs = transcript.split(MARK)
    steps = [scene.before, *statements, scene.after]
    assert status == 0, f"{steps[len(outputs) - 1]}\nfailed:\n{transcript[-4000:]}"
    for statement, output in zip(statements, outputs[1:-1], strict=True):
        for wanted in re.findall(r"# => (.*)", statement):
            assert wanted in output.partition("\n")[2], statement


@independent
def test_every_rule_and_scene_is_in_use():
    everything = [statement for page in PAGES for statement in statements_of(page)]
    rules = [*SKIPPED, *ATTENDED]
    assert [rule for rule in rules if not any(re.search(rule, each) for each in everything)] == []
    assert [page for page in SCENES if not runnable(page)] == []


@independent
def test_commands_and_flags_exist_also_where_they_are_not_run():
    mistakes = [
        f"{page}: {statement}: {mistake}"
        for page in PAGES
        for statement in statements_of(page) + re.findall(r"`(berth [^`]*)`", prose_of(page))
        for arguments in calls_in(statement)
        if (mistake := mistake_in(arguments))
    ]
    assert mistakes == []


@independent
@pytest.mark.parametrize(
    ("statement", "mistake"),
    [
        ("sudo berth serve --pol 1 &", "serve has no --pol"),
        ('eval "$(berth env --pool 1)"', "env has no --pool"),
        ("true | build/berth exec -e A=1 -ix box ls", "exec has no -x"),
        ("berth template bild .", "no such command"),
        ("berth exec -u root box ls --color", None),
    ],
)
def test_a_mistake_would_be_found(statement: str, mistake: str | None):
    assert [mistake_in(arguments) for arguments in calls_in(statement)] == [mistake]


@independent
def test_links_lead_to_files_and_headings():
    broken = []
    for page in PAGES:
        prose = re.sub(r"`[^`\n]*`", "code", prose_of(page))
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
            name, _, anchor = link.partition("#")
            target = (REPOSITORY / page).parent / name if name else REPOSITORY / page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page}: {link}")
    assert broken == []


@independent
def test_the_reference_names_every_command_and_setting():
    reference = text_of("docs/cli.md")
    missing = set()
    for command in commands():
        # A row may name several, as in "`berth secret set`, `ls`".
        *group, last = command.split()
        start = " ".join(["`berth", *group])
        if not re.search(rf"{start} (.*`)?{last}(?![\w-])", reference):
            missing.add(command)
        long_flags = (flag for flag in flags_of(command) if flag.startswith("--"))
        missing |= {flag for flag in long_flags if not re.search(rf"{flag}(?![\w-])", reference)}
    assert missing == set()


@independent
def test_the_settings_files_are_valid(tmp_path: Path):
    shipped = re.sub(r"^#(?=\w)", "", text_of("deploy/berth.conf"), flags=re.MULTILINE)
    shown = [block for page in PAGES for block in blocks_of(page, "ini") if "[berth]" in block]
    for text in (shipped, *shown):
        (tmp_path / "berth.conf").write_text(text)
        checked = run_berth("completion", "bash", "--config", tmp_path / "berth.conf")
        assert checked.returncode == 0, f"{text}\n{checked.stderr}"


@independent
def test_troubleshooting_quotes_the_programs_own_messages():
    rows = text_of("docs/troubleshooting.md")
    messages = re.findall(r"^\| `([^`]+)`", rows, re.MULTILINE)
    program = berth_binary().read_bytes()
    parts = [part.strip() for message in messages for part in message.split("…")]
    assert len(parts) > 20
    assert [part for part in parts if part.encode() not in program] == []
