"""How test_manual.py runs each page. What is not named here runs as it is, on containers."""

from dataclasses import dataclass, field

# A command that matches is not run. Its `berth` commands and flags are still checked.
SKIPPED = {
    r"^make ": "it builds, installs or tests Berth itself",
    r"\bsudo (?!berth )|^apt\b|\b(systemctl|journalctl) ": "it administers the host",
    r"berth serve\b": "the test's own server stands in for it",
    r"pip install|curl https://\S*example\.|(--image|ssh) \S*example\.": "it needs another host",
    r"berth init\b": "it needs a mirror, and `make test` has run it for the shared cache",
    r"berth runtime install fc": "it needs a release of Firecracker; see test_runtime_install.py",
    r"python my_agent\.py": "it is the reader's own program",
    r"examples/(coding_agent|evaluation|data_analysis)": "test_example_*.py run it with inputs",
    r"^(docker|helm|kind|psql) |\bkubectl ": "it needs a server that is not the test's",
    r"deploy/kind/|>cluster-key": "it sets up a cluster; see tests/cluster/",
}

# A command that matches is given to this function of SHELL_FUNCTIONS, which plays the user.
ATTENDED = {r"berth (shell|run -it|exec -it)\b": "at_terminal", r"berth port\b": "until_listening"}

SHELL_FUNCTIONS = r"""
sudo() { "$@"; }
printed() { grep -qE -- "$1" "$TRANSCRIPT"; }
at_terminal() {
    echo 'echo typed $((6 * 7)); exit' | script -qec "$1" /dev/null | grep 'typed 42'
}
until_listening() {
    local listener
    bash -c "exec $1" >listening 2>&1 &
    listener=$!
    until grep 127.0.0.1: listening; do kill -0 $listener; sleep 0.02; done
    kill $listener
    wait $listener || true
    rm listening
}
"""


@dataclass(frozen=True)
class Scene:
    before: str = ""  # makes what the page takes for granted
    after: str = ""  # fails unless its commands had their effect
    meanwhile: dict[str, str] = field(default_factory=dict)  # runs before a command with that text
    saves_memory: bool = False  # so that it needs a VM
    flags: tuple[str, ...] = ()  # the server's


PROJECT = r"""
mkdir project src
printf 'all:\n\tmkdir out; echo made >out/result\n' >project/Makefile
echo source >src/file
"""
# On `seed`, each build would pack 700 MiB. Here busybox plays the reader's web server and client.
BUILD_CONTEXT = r"""
berth template import -q -t small ./tools.tar
mkdir programs
printf '#!/bin/sh\nexec httpd -f -p $3 -h /www\n' >programs/python3
printf '#!/bin/sh\nexec wget -qO- http://$2\n' >programs/curl
chmod +x programs/*
echo 'from app' >index.html
cat >Dockerfile <<'END'
FROM small
ARG VERSION
ENV BUILT=v$VERSION
COPY programs /bin
COPY index.html /www/
CMD ["cat", "/www/index.html"]
END
"""
# The `api` function, as the API's page defines it.
API = r"""
eval "$(sed -n '/^api() {/,/^}/p' "$REPOSITORY/docs/api.md")"
S=/sandboxes/$(berth create --name web)
"""

SCENES = {
    "README.md": Scene(
        PROJECT + BUILD_CONTEXT,
        """printed ^42; printed '^from app'; grep made out/result
        test $(berth ls -q -f state=running | wc -l) = 4
        berth ls -f state=suspended | grep box""",
        saves_memory=True,
    ),
    "docs/api.md": Scene(after="""printed '"succeeded"'; test -z "$(berth ls -aq)" """),
    "docs/cli.md": Scene(
        PROJECT + "berth template ls --state-dir /srv/berth",
        """printed ^42; printed /file; grep made out/result; grep source copy/file
        test $(berth ls -q -f label=team=blue | wc -l) = 5
        test ! -e /srv/berth""",
    ),
    "docs/code-interpreter.md": Scene(
        r"""printf 'n\n1\n2\n' >sales.csv
        echo 'import pandas; pandas.read_csv("sales.csv").plot()' >report.py""",
        "printed ^42; printed '^2$'; test -s charts/result-1.png",
    ),
    "docs/e2b.md": Scene(after='curl -fsS -H "X-API-Key: $E2B_API_KEY" "$E2B_API_URL/sandboxes"'),
    "docs/egress.md": Scene(
        "berth create --name web; TOKEN=made-up",
        "berth policy web | grep example.net; berth secret ls | grep example-api",
    ),
    "docs/files.md": Scene(
        """ID=$(berth create)
        mkdir -p build project/build; echo built >project/build/program; echo 1,2 >data.csv
        berth exec $ID sh -c 'mkdir out; echo picture >out/result.png'""",
        "grep picture result.png; grep built build/program; berth exec $ID grep 1,2 in/data.csv",
    ),
    "docs/identity.md": Scene(
        "berth create",
        """SPACE_API_TOKEN=${key:?} berth ls --json | jq -e 'length == 0'
        berth admin quota root | grep 131072""",
    ),
    "docs/lifecycle.md": Scene(
        API,
        """printed '^"snap_'; printed '^"running"'; printed '^"succeeded"'
        test $(berth ls -q | wc -l) = 3""",
        saves_memory=True,
    ),
    "docs/operations.md": Scene(
        "mkdir /srv/backups; berth template import -q -t kept ./tools.tar",
        "unset SPACE_API_URL; berth template ls | grep kept; berth destroy --yes",
        meanwhile={"berth restore": "berth destroy --yes; rm /var/lib/berth"},
    ),
    "docs/ports.md": Scene(
        API
        + """SANDBOX=${S##*/}
        berth exec web sh -c 'echo the items >items'
        berth exec -d web python3 -m http.server 8000
        berth exec web sh -c 'until curl -s localhost:8000; do sleep 0.05; done'
        api POST "$S/port-sessions" -d '{"port": 8000, "protocol": "http"}' >session
        SESSION=$(jq -r .attach.url session | cut -d / -f 4)
        TOKEN=$(jq -r .attach.token session)""",
        "printed 'the items'; printed '8000-[0-9a-f]{32}.sandboxes.example.net'",
        flags=("--domain", "sandboxes.example.net"),
    ),
    "docs/quickstart.md": Scene(after='test -z "$(berth ls -aq)"', saves_memory=True),
    "docs/templates.md": Scene(
        BUILD_CONTEXT,
        """berth run --template tools busybox true
        berth exec $(berth ls -q) curl -s localhost:8000 | grep 'from app'
        berth run --template app env | grep BUILT=v2""",
    ),
}
