"""Help, usage errors, the sources of settings, `init`, `env` and `record`."""

import json
import re
import shlex
from pathlib import Path

import pytest
from cli_support import account, after, background, finish, state_directory

from harness import berth_binary, cache_dir, run_berth

pytestmark = pytest.mark.runtime_independent

RUNTIME_COMMANDS = ["runtime list", "runtime install", "runtime default"]
ADMIN_WORDS = [
    *["orgs", "add-org", "disable-org", "enable-org", "users", "add-user", "set-user", "rm-user"],
    *["keys", "add-key", "revoke-key", "quota", "usage", "audit", "sandboxes", "force", "nodes"],
    *["cordon", "uncordon", "drain", "forget", "login"],
]
COMMANDS = [
    *["run", "run-code", "create", "ls", "inspect", "exec", "shell", "logs", "cp", "port"],
    *["pause", "suspend", "wake", "stop", "start", "snapshot", "snapshots", "rollback", "fork"],
    *["rm", "record", "policy", "secret set", "secret ls", "secret rm"],
    *(
        f"template {word}"
        for word in ["build", "import", "ls", "inspect", "tag", "pool", "rm", "prune"]
    ),
    *(f"admin {word}" for word in ADMIN_WORDS),
    *["mcp", "serve", "env", "init", *RUNTIME_COMMANDS, "move", "doctor"],
    *["backup", "restore", "destroy", "completion"],
]
LISTED = r"^  ([a-z -]+?) +[A-Z]"
MANUAL = Path(__file__).resolve().parents[2] / "docs/cli.md"


def test_version_and_overview():
    assert re.fullmatch(r"berth \d+\.\d+\.\d+ \(\S+\)\n", run_berth("--version").stdout)
    overview = run_berth("--help")
    assert overview.returncode == 0
    assert re.findall(LISTED, overview.stdout, re.MULTILINE) == COMMANDS
    group = run_berth("runtime", "--help")
    assert re.findall(LISTED, group.stdout, re.MULTILINE) == RUNTIME_COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_each_flag_in_the_help_is_in_the_manual(command):
    shown = run_berth(*command.split(), "--help", env={"BERTH_LOG_LEVEL": "broken"})
    assert shown.returncode == 0
    assert shown.stdout.startswith(f"Usage: berth {command} ")
    flags = re.findall(r"^  --([a-z0-9-]+)", shown.stdout, re.MULTILINE)
    assert "config" in flags
    assert [flag for flag in flags if f"--{flag}" not in MANUAL.read_text()] == []


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "expected a command"),
        ("sevre", "did you mean serve?"),
        ("--pool 1 serve", "a command must come before --pool"),
        ("serve --stat-dir x", "did you mean --state-dir?"),
        ("serve --pool many", '--pool: "many" is not a whole number from 0 to 1024'),
        ("serve now", 'unexpected argument "now"'),
        ("env --pool 1", "does not take --pool"),
        ("run", "expected -- PROGRAM"),
        ("run --env A -- true", '"A" is not KEY=VALUE'),
        ("run -- echo \udcff", '"\\xff" is not UTF-8'),
        ("run --runtime gv true", '"gv" is not one of fc, qemu or container'),
        ("serve --enable-runtime container,gv", '"gv" is not one of'),
        ("runtime", "See `berth runtime --help`"),
        ("runtime lsit", "did you mean list?"),
        ("runtime default gv", '"gv" is not one of'),
        ("runtime install qemu", "qemu-system-x86"),
        ("runtime install fc --version 1.16/..", "is not a version"),
        ("runtime install fc --version 1.14.0", "is not supported"),
        ("runtime install fc --sha256 abc", "64 hexadecimal digits"),
        ("run --input ./src -- true", "is not two paths, as HOST:GUEST"),
        ("run --output :x -- true", "is not two paths, as GUEST:HOST"),
        ("run --snapshot a --template b true", "cannot go with --template"),
        ("exec web", "expected SANDBOX PROGRAM"),
        ("exec -ix web true", "unknown flag -ix"),
        ("exec -it web true", "standard input is not a terminal"),
        ("exec -di web true", "-d goes with neither"),
        ("ls -f colour=red", "the keys are state, name"),
        ("rm", "expected SANDBOX... or --filter"),
        ("rm --filter state=runing", "not a state"),
        ("rm --filter label=", "the value is empty"),
        ("rm --filter state=paused web", "goes with neither"),
        ("cp a b", "exactly one side"),
        ("cp a:x b:y", "exactly one side"),
        ("port web 70000", "from 1 to 65535"),
        ("completion csh", "bash, zsh and fish"),
        ("serve --config /nonexistent/berth.conf", "/nonexistent/berth.conf"),
    ],
)
def test_usage_errors(line, words, tmp_path):
    refused = run_berth(*shlex.split(line), env={"BERTH_STATE_DIR": str(tmp_path / "state")})
    assert (refused.returncode, refused.stdout) == (2, "")
    assert words in refused.stderr
    assert not list(tmp_path.iterdir())


def test_flag_beats_variable_beats_file(tmp_path):
    config = tmp_path / "berth.conf"
    config.write_bytes(b'\xef\xbb\xbf[berth]\r\nstate_dir = "by file" # here\r\npool = 1\r\n')
    variable = {"BERTH_STATE_DIR": f"{tmp_path}/by variable"}
    flag = f"--state-dir={tmp_path}/by flag"
    for source, flags, env in [
        ("file", [], {}),
        ("variable", [], variable),
        ("flag", [flag], variable),
    ]:
        missing = run_berth("env", "--config", config, *flags, env=env)
        assert (missing.returncode, missing.stdout) == (1, "")
        assert f"no server is running on {tmp_path}/by {source};" in missing.stderr


def test_errors_name_their_source(tmp_path):
    config = tmp_path / "berth.conf"
    config.write_text("# sizes\npool = 1\nstream-stall = 60\n")
    by_file = run_berth("env", env={"BERTH_CONFIG": str(config)})
    assert f'{config}: line 3: stream-stall: "60" is not a duration' in by_file.stderr
    by_variable = run_berth("env", env={"BERTH_LOG_LEVEL": "loud\x1b"})
    assert 'BERTH_LOG_LEVEL: "loud\\x1b" is not one of' in by_variable.stderr
    assert (by_file.returncode, by_variable.returncode) == (2, 2)


def test_init_needs_no_network_for_a_built_template():
    for names in ([], ["seed"], ["seed:latest"]):
        done = run_berth("init", *names)
        assert (done.returncode, done.stderr) == (
            0,
            f"berth: the template seed is ready in {cache_dir()}\n",
        )
    unknown = run_berth("init", "seed", "weed")
    assert unknown.returncode == 1
    assert "choose from: base, code-interpreter-v1, seed" in unknown.stderr


def test_sudo_is_asked_once_and_keeps_the_settings(tmp_path):
    with account() as user:
        env = {"BERTH_CACHE_DIR": str(tmp_path), "BERTH_MIRROR": "ftp://example.com"}
        refused = finish(user.berth, "init", env=env)
    assert refused.returncode == 1
    assert refused.stderr.count("using sudo, since root is needed to build") == 1
    assert "the mirror must be an http" in refused.stderr


def test_without_sudo_the_need_for_root_is_explained():
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    with account() as user:
        refused = finish(
            [*after('mount --bind /dev/null "$(command -v sudo)"'), *nobody, user.binary], "init"
        )
    assert refused.returncode == 1
    assert re.search("root is needed .*: sudo is not installed", refused.stderr)


@pytest.mark.single_host
def test_env_prints_what_a_shell_can_use(server):
    script = 'eval "$("$1" env --state-dir "$2")"; env'
    lines = finish(
        ["sh", "-ec", script, "sh"], berth_binary(), server.state_dir
    ).stdout.splitlines()
    key = server.credentials["api_key"]
    assert sorted(line for line in lines if line.startswith(("SPACE_", "E2B_"))) == [
        f"E2B_API_KEY=e2b_{key}",
        f"E2B_API_URL={server.api.url}",
        f"E2B_SANDBOX_URL={server.api.url}",
        f"SPACE_API_TOKEN={key}",
        f"SPACE_API_URL={server.api.url}",
        f"SPACE_DATA_PLANE_URL={server.api.url}",
    ]
    assert server.variables["SSL_CERT_FILE"] == server.variables["NODE_EXTRA_CA_CERTS"]


def test_env_fails_if_its_output_is_lost(server):
    lost = finish(
        ["sh", "-c", '"$@" >/dev/full', "sh", berth_binary()],
        "env",
        "--state-dir",
        server.state_dir,
    )
    assert lost.returncode == 1
    assert "No space left" in lost.stderr


def test_env_gives_up_at_its_timeout(tmp_path):
    late = run_berth("env", "--state-dir", tmp_path / "none", "--wait", "--timeout", "0.1s")
    assert late.returncode == 1
    assert "gave up after 0.1s: no server is running" in late.stderr


def test_env_notices_a_server_that_dies_while_starting(tmp_path):
    qemu = tmp_path / "qemu-system-x86_64"
    qemu.write_text("#!/bin/sh\nsleep 1\nexit 1\n")
    qemu.chmod(0o755)
    with state_directory() as state, background("env", "--state-dir", state, "--wait") as reader:
        env = {"PATH": f"{tmp_path}:/usr/bin:/bin", "BERTH_DEFAULT_RUNTIME": "qemu"}
        failed = run_berth("serve", "--state-dir", state, "--listen", "127.0.0.1:0", env=env)
        assert failed.returncode == 1
        assert "QEMU cannot be used" in failed.stderr
        assert b"exited before it was ready" in reader.communicate()[1]
        assert reader.returncode == 1


def test_record_outlives_its_sandbox(server):
    with server.create() as sandbox:
        sandbox.output("echo kept")
    wanted = server.api.get(f"{sandbox.path}/record").expect(200)
    by_state = run_berth("record", "--state-dir", server.state_dir, sandbox.id)
    assert json.loads(by_state.stdout) == wanted
    assert by_state.stdout.startswith('{\n  "')
    assert run_berth("record", sandbox.id, env=server.variables).stdout == by_state.stdout

    unknown = run_berth("record", "sbx_00000000-0000-7000-8000-000000000000", env=server.variables)
    assert (unknown.returncode, unknown.stdout) == (1, "")
    assert "(not_found)" in unknown.stderr


def test_record_starts_no_server(tmp_path):
    sandbox_id = "sbx_00000000-0000-7000-8000-000000000000"
    missing = run_berth("record", "--state-dir", tmp_path / "state", sandbox_id)
    assert missing.returncode == 1
    assert "no server is running" in missing.stderr
    assert not list(tmp_path.iterdir())
