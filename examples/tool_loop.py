#!/usr/bin/env python3
"""An agent's tool loop: a model proposes shell commands, and a sandbox without network runs them.

eval "$(berth env)"
export MODEL_URL=https://models.example.com/v1/chat/completions MODEL=NAME MODEL_KEY=KEY
python3 tool_loop.py "How many primes are there below a million?"
"""

import json
import os
import sys
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from client import FAILURES, Failure, Json, Sandbox, call, exit_with, request

TURNS_MAX = 20
OUTPUT_MAX = 8000
VARIABLES = ("SPACE_API_URL", "SPACE_API_TOKEN", "MODEL_URL", "MODEL")
SANDBOX: Json = {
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


def ask_model(messages: list[Json]) -> Json:
    tools = [{"type": "function", "function": SHELL}]
    body = json.dumps({"model": os.environ["MODEL"], "messages": messages, "tools": tools})
    asking = Request(os.environ["MODEL_URL"], body.encode(), {"Content-Type": "application/json"})
    asking.add_unredirected_header("Authorization", f"Bearer {os.environ.get('MODEL_KEY', '')}")
    try:
        return dict(json.load(urlopen(asking, timeout=600))["choices"][0]["message"])
    except HTTPError as error:
        raise Failure(f"the model answers {error.code} {error.read(1000)!r}") from error


def run_shell(sandbox: Sandbox, command: str) -> str:
    body = {"command": ["sh", "-c", 'exec sh -c "$0" 2>&1', command], "timeout": "120s"}
    process = call("POST", f"{sandbox.path}/commands", body)["process_id"]
    tail, size = b"", 0
    with request("GET", f"{sandbox.path}/commands/{process}/output?follow=true") as output:
        while piece := output.read(1 << 16):
            tail, size = (tail + piece)[-OUTPUT_MAX:], size + len(piece)
    code = call("GET", f"{sandbox.path}/processes/{process}")["exit_code"]
    gap = f"[{size - len(tail)} bytes left out]\n" if size > len(tail) else ""
    return f"exit code {code}\n{gap}{tail.decode(errors='replace')}"


def use_tool(sandbox: Sandbox, function: Json) -> str:
    """A mistake of the model's goes back to it, so that it can try again."""
    try:
        if function["name"] != "shell":
            return "error: the only tool is shell"
        command = json.loads(function["arguments"])["command"]
        print(f"$ {command!r}", file=sys.stderr)
        return run_shell(sandbox, command)
    except (KeyError, TypeError, ValueError, *FAILURES) as error:
        return f"error: {error!r}"


def solve(sandbox: Sandbox, task: str) -> str:
    messages: list[Json] = [{"role": "user", "content": task}]
    for _ in range(TURNS_MAX):
        messages.append(message := ask_model(messages))
        if not message.get("tool_calls"):
            return str(message["content"])
        for use in message["tool_calls"]:
            result = use_tool(sandbox, use["function"])
            messages.append({"role": "tool", "tool_call_id": use["id"], "content": result})
    raise Failure(f"the model has no answer after {TURNS_MAX} turns")


def main() -> None:
    if len(sys.argv) != 2 or not all(map(os.environ.get, VARIABLES)):
        sys.exit(f"usage: tool_loop.py TASK, with {', '.join(VARIABLES)} set")
    with Sandbox.create(**SANDBOX) as sandbox:
        print(solve(sandbox, sys.argv[1]))


if __name__ == "__main__":
    exit_with(main)
