"""The fields of a command, at and past each limit."""

import pytest
from contract import strings, strings_of_total

AT_THE_LIMIT = {
    "longest cwd": {"cwd": "/" + "d" * 4095},
    "relative cwd": {"cwd": "."},
    "longest user": {"user": "u" * 64},
    "env entries": {"env": strings(256, 8, 1)},
    "env key": {"env": strings(1, 128, 1)},
    "env value": {"env": strings(1, 8, 8192)},
    "nulls": dict.fromkeys(["cwd", "user", "timeout", "stdin", "pty"]),
    "unknown field": {"unknown": 1},
    **{
        f"timeout {text}": {"timeout": text}
        for text in ("30s", "1.5m", "0.25s", "2h", "999999999d", "0.000000001s", "0" * 22 + "1s")
    },
}

PAST_THE_LIMIT = {
    "no items": {"command": []},
    "items": {"command": ["a"] * 4097},
    "bytes": {"command": ["a" * 65536] * 4 + ["a"]},
    "NUL in argv": {"command": ["echo", "a\0b"]},
    "empty cwd": {"cwd": ""},
    "long cwd": {"cwd": "/" + "d" * 4096},
    "control in cwd": {"cwd": "/tmp\n"},
    "drive": {"cwd": "C:/tmp"},
    "two slashes": {"cwd": "//tmp"},
    "two backslashes": {"cwd": "\\\\tmp"},
    "empty user": {"user": ""},
    "long user": {"user": "u" * 65},
    "control in user": {"user": "ro\tot"},
    "env entries": {"env": strings(257, 8, 1)},
    "env key": {"env": strings(1, 129, 1)},
    "env value": {"env": strings(1, 8, 8193)},
    "env total": {"env": strings_of_total(65537, 4096)},
    "NUL in env": {"env": {"A": "\0"}},
    **{f"env key {key!r}": {"env": {key: ""}} for key in ("", "1A", "A=B", "A-B", "É")},
}

BAD_DURATIONS = [
    *[30, "", "30", "s", "0s", "-1s", "500ms", "1h30m", "1e3s", " 1s", "1S"],
    *["1000000000s", "0.0000000001s", "0" * 23 + "1s"],
]
WRONG_SHAPE = [
    {"command": None},
    {"command": "echo hello"},
    {"command": ["echo", 1]},
    {"cwd": 1},
    {"user": 0},
    {"env": None},
    {"env": {"A": 1}},
    {"stdin": "yes"},
    *({"timeout": duration} for duration in BAD_DURATIONS),
]


def submit(sandbox, fields, **options):
    body = {"command": ["true"], **fields}
    return sandbox.api.post(f"{sandbox.path}/commands", body, key=True, **options)


@pytest.mark.runtime_independent
@pytest.mark.parametrize("fields", AT_THE_LIMIT.values(), ids=AT_THE_LIMIT)
def test_at_the_limit(shared_sandbox, fields):
    assert submit(shared_sandbox, fields).expect(201)["state"] == "pending"


@pytest.mark.runtime_independent
@pytest.mark.parametrize("fields", PAST_THE_LIMIT.values(), ids=PAST_THE_LIMIT)
def test_past_the_limit(shared_sandbox, fields):
    error = submit(shared_sandbox, fields).error(400, "invalid_request")
    assert [error["details"]["field"]] == list(fields)


@pytest.mark.runtime_independent
@pytest.mark.parametrize("fields", WRONG_SHAPE, ids=str)
def test_wrong_shape(shared_sandbox, fields):
    error = submit(shared_sandbox, fields).error(422, "invalid_request")
    assert error["details"]["field"].startswith(*fields)


@pytest.mark.runtime_independent
def test_pty_cannot_start_over_sse(shared_sandbox):
    fields = {"pty": {"cols": 80, "rows": 24}}
    reply = submit(shared_sandbox, fields, headers={"Accept": "text/event-stream"})
    assert reply.error(400, "invalid_request")["details"] == {"field": "pty"}


def test_largest_request_reaches_the_guest(server):
    script = 'echo $#; printf %s "$@" | wc -c; env | grep -c "^[Kk][0-9]"'
    argv = ["sh", "-c", script, "sh"]
    room = 262144 - len("".join(argv))
    argv += ["a" * 64] * 4091 + ["a" * (room - 64 * 4091)]
    env = strings_of_total(65536, 256)

    with server.create(env={key.lower(): value for key, value in env.items()}) as sandbox:
        assert sandbox.output(argv, env=env).split() == ["4092", str(room), "512"]


def test_longest_timeout_does_not_wrap_around(shared_sandbox):
    assert shared_sandbox.output("sleep 0.2; echo done", timeout="999999999d") == "done"
