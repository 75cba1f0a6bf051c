#!/usr/bin/env python3
"""A coding agent's machine: installs, tests, edits and previews a repository, sleeps and goes on.

It leaves change.patch, preview.html and record.json in --out, and succeeds if the tests pass.
"""

import argparse
import json
import time
from pathlib import Path

from client import Failure, Json, Sandbox, call, events_of, exit_with, request, send, setting

WORK = "/home/user/work"
BASELINE = "git init -q && git add -Af && git write-tree"


def allowing(hosts: list[str]) -> Json:
    rules = [{"domain": host, "ports": [80, 443]} for host in hosts]
    return {"egress": {"default_action": "deny", "allow": rules}}


def preview(box: Sandbox, port: int, server: str) -> bytes:
    """The front page, as soon as the command `server` listens. The guest needs no network."""
    session = call("POST", f"{box.path}/port-sessions", {"port": port, "protocol": "http"})
    url = f"{setting('SPACE_DATA_PLANE_URL')}{session['attach']['url']}/"
    deadline = time.monotonic() + 120
    while "exit_code" not in call("GET", f"{box.path}/processes/{server}"):
        try:
            with send("GET", url, session["attach"]["token"], None) as page:
                print(f"Port {port} answers with {page.status}")
                return page.read()
        except Failure as failure:
            if failure.status != 502 or time.monotonic() > deadline:
                raise
        time.sleep(0.1)
    with request("GET", f"{box.path}/commands/{server}/output?stream=stderr") as complaint:
        raise Failure(f"the web app has ended: {complaint.read()[-2000:]!r}")


def work(box: Sandbox, options: argparse.Namespace) -> int:
    step = {"cwd": WORK, "timeout": options.timeout}
    box.copy_in(options.repository, WORK)
    baseline = box.check("baseline", BASELINE, **step)
    box.check("install", options.install, **step)
    print(f"Before the edit, the tests exit with {box.run('test', options.test, **step).exit_code}")
    box.check("edit", options.edit, **step)
    print(f"After the edit, the tests exit with {box.run('test', options.test, **step).exit_code}")

    with box.start(options.serve, cwd=WORK) as stream:
        server = next(events_of(stream))["command"]["process_id"]
    preview(box, options.port, server)

    if box.saves_memory():
        box.act("suspend")
        print("Suspended: the sandbox holds no memory")
    else:
        box.act("pause")
        print("Paused: this runtime cannot suspend, so the sandbox keeps its memory")
    box.act("wake")

    (options.out / "preview.html").write_bytes(preview(box, options.port, server))
    status = box.run("test", options.test, **step).exit_code
    print(f"After the wake, the tests exit with {status}")
    box.check("diff", f"git add -A && git diff --cached --binary {baseline} >/tmp/patch", **step)
    (options.out / "change.patch").write_bytes(box.read("/tmp/patch"))
    return 1 if status else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    parser.add_argument("--template", default="seed:latest")
    parser.add_argument("--allow", action="append", default=[], metavar="HOST")
    parser.add_argument("--egress-profile", action="append", default=[], metavar="NAME")
    parser.add_argument("--install", default="pip install -r requirements.txt", metavar="COMMAND")
    parser.add_argument("--test", default="python3 -m unittest", metavar="COMMAND")
    parser.add_argument("--edit", required=True, metavar="COMMAND", help="the agent")
    parser.add_argument("--serve", required=True, metavar="COMMAND", help="the web app")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--timeout", default="20m", help="for each command")
    parser.add_argument("--out", type=Path, default=Path("out"))
    options = parser.parse_args()

    options.out.mkdir(parents=True, exist_ok=True)
    box = Sandbox.create(
        options.egress_profile,
        template=options.template,
        network_policy=allowing(options.allow),
        idle_timeout="1h",  # in case this program is killed
        idle_action="delete",
    )
    try:
        with box:
            return work(box, options)
    finally:
        # After the deletion, so that it also tells that nothing is left.
        record = call("GET", f"{box.path}/record")
        (options.out / "record.json").write_text(json.dumps(record, indent=2))
        events = record["network_events"]
        for host in sorted({each["host"] for each in events if each["verdict"] == "denied"}):
            print(f"Denied: {host}")


if __name__ == "__main__":
    exit_with(main)
