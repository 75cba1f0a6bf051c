"""Runs `berth` in the background, on an altered host, and as a user with sudo."""

import contextlib
import json
import shutil
import socket
import socketserver
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from harness import berth_binary, clean_environment, host, run_berth

USER = "berth-tester"
USER_ID = 47001
GROUP_ID = 47002
PASSWORD = "open-sesame"


@contextlib.contextmanager
def background(
    *arguments: str | Path,
    env: Mapping[str, str] | None = None,
    program: Sequence[str | Path] | None = None,
) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(
        [*(program or [berth_binary()]), *arguments],
        env=clean_environment(env),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def after(script: str) -> list[str]:
    """A wrapper that first runs a script in a mount namespace of its own."""
    return ["unshare", "--mount", "sh", "-ec", f'{script}\nexec "$@"', "sh"]


@contextlib.contextmanager
def state_directory() -> Iterator[Path]:
    """The path for one, where any user can reach it. Nothing may be left once it is destroyed."""
    with tempfile.TemporaryDirectory(prefix="berth-test-") as parent:
        Path(parent).chmod(0o755)
        path = Path(parent).resolve() / "state"
        try:
            yield path
        finally:
            jails = host.jails(path)
            outcome = run_berth("destroy", "--state-dir", path, "--yes")
        assert outcome.returncode == 0, outcome.stderr
        assert not host.leaks(path, jails)


def announced_pid(state_dir: Path) -> int:
    return json.loads((state_dir / "server.json").read_text())["pid"]


class Account:
    """A user who exists only in a private mount namespace, where /etc is overlaid."""

    def __init__(self, home: Path, holder: int) -> None:
        self.home = home
        self.binary = home / "berth"
        self.inside = ["nsenter", f"--mount=/proc/{holder}/ns/mnt"]
        identity = [f"--reuid={USER_ID}", f"--regid={USER_ID}", "--init-groups"]
        self.as_user = [*self.inside, "setpriv", *identity]
        self.berth = [*self.as_user, self.binary]


def _write_etc(etc: Path, sudo_rule: str, group: bool) -> None:
    hashing = ["perl", "-e", 'print crypt($ARGV[0], "\\$6\\$berth\\$")', PASSWORD]
    hashed = subprocess.run(hashing, capture_output=True, text=True, check=True).stdout
    rule = f"{USER} ALL=(ALL) {sudo_rule}\n"
    files = {
        "passwd": f"root:x:0:0::/root:/bin/sh\n{USER}:x:{USER_ID}:{USER_ID}::/:/bin/sh\n",
        "shadow": f"root:*:1::::::\n{USER}:{hashed}:1::::::\n",
        "group": f"root:x:0:\n{USER}:x:{USER_ID}:\n" + group * f"berth:x:{GROUP_ID}:{USER}\n",
        "hosts": f"127.0.0.1 localhost {socket.gethostname()}\n",
        "sudoers": f"Defaults env_reset, use_pty, !syslog, !lecture, timestamp_timeout=0\n{rule}",
    }
    etc.mkdir()
    for name, text in files.items():
        (etc / name).write_text(text)


@contextlib.contextmanager
def account(sudo_rule: str = "NOPASSWD: ALL", group: bool = False) -> Iterator[Account]:
    """With `group`, the group berth exists and has the user in it."""
    with tempfile.TemporaryDirectory(prefix="berth-test-") as name:
        home = Path(name)
        home.chmod(0o755)
        shutil.copy(berth_binary(), home / "berth")
        _write_etc(home / "etc", sudo_rule, group)
        script = f"mount -t overlay -o lowerdir={home}/etc:/etc etc /etc; mount -t tmpfs run /run"
        holding = [*after(script), "sh", "-c", "echo ready; read -r _"]
        with subprocess.Popen(holding, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            assert holder.stdout.readline() == b"ready\n"
            yield Account(home, holder.pid)


def finish(
    program: Sequence[str | Path], *arguments: str | Path, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    with background(*arguments, env=env, program=program) as process:
        output, complaint = process.communicate()
    return subprocess.CompletedProcess(
        process.args, process.returncode, output.decode(), complaint.decode()
    )


@contextlib.contextmanager
def relay(server, allowance):
    """The variables for a relay that cuts each connection after `allowance()` bytes of reply."""

    def forward(source, target, left):
        with contextlib.suppress(OSError):
            while left and (data := source.recv(min(left, 65536))):
                target.sendall(data)
                left -= len(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with server.api.connect() as upstream:
                threading.Thread(target=forward, args=(self.request, upstream, 1 << 30)).start()
                upstream.recv(1, socket.MSG_PEEK)
                forward(upstream, self.request, allowance())

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{listener.server_address[1]}"
        try:
            yield {**server.variables, "SPACE_API_URL": url, "SPACE_DATA_PLANE_URL": url}
        finally:
            listener.shutdown()
