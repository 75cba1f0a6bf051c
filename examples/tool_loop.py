#!/usr/bin/env python3
"""An agent's tool loop: a model proposes shell commands, and a sandbox without network runs them.

eval "$(berth env)"
export MODEL_URL=https://models.example.com/v1/chat/completions MODEL=NAME MODEL_KEY=KEY
python3 tool_loop.py "How many primes are there below a million?"
"""

import json
import os
import sys
import uuid
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

Json = dict[str, Any]

TURNS_MAX = 20
OUTPUT_MAX = 8000
VARIABLES = ("SPACE_API_URL", "SPACE_API_TOKEN", "MODEL_URL", "MODEL")
SANDBOX = {
    "template": "seed:latest",
    "network_policy": {"egress": {"default_action": "deny"}},
    "idle_timeout": "30m",  # in case this program is killed
    "idle_action": "delete",
}
SHELL = {
    "name": "shell",
    "description": "Run a shell command in a Linux sandbox. Files last from call to call.",
    "parameters": {
        "type": "object",
        "properties": {"command": {"type": "string"}},
        "required": ["command"],
    },
}


def send(method: str, url: str, token: str, body: Json | None = None) -> Any:
    headers = {"Content-Type": "application/json", "Idempotency-Key": str(uuid.uuid4())}
    data = None if body is None else json.dumps(body).encode()
    request = Request(url, data, {**headers, "Prefer": "wait=300"}, method=method)
    request.add_unredirected_header("Authorization", f"Bearer {token}")
    try:
        return urlopen(request, timeout=600)
    except HTTPError as error:
        raise OSError(f"{method} {url}: {error.code} {error.read(1000)!r}") from error


def berth(method: str, path: str, body: Json | None = None) -> Any:
    url = f"{os.environ['SPACE_API_URL']}/v1/sandboxes{path}"
    return send(method, url, os.environ["SPACE_API_TOKEN"], body)


def run_shell(sandbox: str, command: str) -> str:
    request = {"command": ["sh", "-c", 'exec sh -c "$0" 2>&1', command], "timeout": "120s"}
    process = json.load(berth("POST", f"/{sandbox}/commands", request))["process_id"]
    tail, size = b"", 0
    with berth("GET", f"/{sandbox}/commands/{process}/output?follow=true") as output:
        while piece := output.read(1 << 16):
            tail, size = (tail + piece)[-OUTPUT_MAX:], size + len(piece)
    code = json.load(berth("GET", f"/{sandbox}/processes/{process}"))["exit_code"]
    gap = f"[{size - len(tail)} bytes left out]\n" if size > len(tail) else ""
    return f"exit code {code}\n{gap}{tail.decode(errors='replace')}"


def use_tool(sandbox: str, function: Json) -> str:
    """A mistake of the model's goes back to it, so that it can try again."""
    try:
        if function["name"] != "shell":
            return "error: the only tool is shell"
        command = json.loads(function["arguments"])["command"]
        print(f"$ {command!r}", file=sys.stderr)
        return run_shell(sandbox, command)
    except (KeyError, TypeError, ValueError, OSError) as error:
        return f"error: {error!r}"


def solve(sandbox: str, task: str) -> str:
    messages: list[Json] = [{"role": "user", "content": task}]
    tools = [{"type": "function", "function": SHELL}]
    for _ in range(TURNS_MAX):
        request = {"model": os.environ["MODEL"], "messages": messages, "tools": tools}
        reply = send("POST", os.environ["MODEL_URL"], os.environ.get("MODEL_KEY", ""), request)
        messages.append(message := json.load(reply)["choices"][0]["message"])
        if not message.get("tool_calls"):
            return str(message["content"])
        for call in message["tool_calls"]:
            result = use_tool(sandbox, call["function"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    sys.exit(f"the model has no answer after {TURNS_MAX} turns")


def main(task: str) -> None:
    created = json.load(berth("POST", "", SANDBOX))
    try:
        if created.get("operation", {}).get("state") != "succeeded":
            sys.exit(f"the sandbox has not started: {created}")
        print(solve(created["sandbox_id"], task))
    finally:
        berth("DELETE", f"/{created['sandbox_id']}").close()


if __name__ == "__main__":
    if len(sys.argv) != 2 or not all(map(os.environ.get, VARIABLES)):
        sys.exit(f"usage: tool_loop.py TASK, with {', '.join(VARIABLES)} set")
    try:
        main(sys.argv[1])
    except OSError as failure:
        sys.exit(str(failure))
