"""Dockerfiles give what buildah makes of them, or else what the Dockerfile reference prescribes."""

import bz2
import gzip
import json
import lzma
import os
import subprocess
from pathlib import Path

import pytest
from everyday_support import Berth
from template_support import (
    PACK,
    base_image,
    build,
    new_name,
    running_registry,
    tree_in,
    tree_of,
    variant,
)

from harness import TIMEOUT
from harness.images import busybox, directory, file, hard_link, symlink, tar

independent = pytest.mark.runtime_independent

PACKED = tar(
    directory("packed", 0o750, uid=7, gid=8),
    file("packed/inner", "inner", 0o600, uid=7, gid=8),
    hard_link("packed/twin", "packed/inner", 0o600, uid=7, gid=8),
    symlink("packed/link", "inner"),
)
CONTEXT = {
    "plain.txt": b"plain",
    "other.txt": b"other",
    "with space": b"spaced",
    "run.sh": b"#!/bin/sh\necho ran\n",
    "tree/top": b"top",
    "tree/deep/né": b"deep",
    "tree/deep/skip.log": b"ignored",
    "tree/keep.log": b"spared",
    "private/key": b"ignored",
    "private/public": b"spared",
    "a.tar": PACKED,
    "a.tar.gz": gzip.compress(PACKED),
    "a.tar.bz2": bz2.compress(PACKED),
    "a.tar.xz": lzma.compress(PACKED),
    "text.gz": gzip.compress(b"no archive"),
    ".dockerignore": b"# notes\n**/*.log\n!tree/keep.log\nprivate\n!private/public\n",
}

CASES = {
    "copy": """
        FROM BASE
        COPY plain.txt /renamed
        COPY plain.txt other.txt /several/
        COPY *.txt run.sh /globbed/deeper/
        COPY t*/deep/n* tree/d*/né ./tree/deep/*é /through-directories/
        COPY t*/deep/né /literal-after/
        COPY plain.txt /etc
        COPY tree /tree
        COPY tree/ private /merged/
        COPY ["with space", "/json form"]
        COPY link-to-plain /followed
        COPY . /all
    """,
    "owners and modes": """
        FROM BASE
        COPY --chown=app tree /by-name/made
        COPY --chown=app:staff plain.txt /by-names
        COPY --chown=55:66 plain.txt /by-number/
        COPY --chown=55 plain.txt /by-unknown-uid
        COPY --chown=1200 plain.txt /by-known-uid
        COPY --chmod=751 plain.txt /moded
        USER app
        COPY other.txt /still-roots
        RUN id >/home/app/id && touch /tmp/mine
        USER 1200:50
        RUN id -g >/home/app/gid
        USER 1001
        RUN id -g >/tmp/gid-without-entry
    """,
    "add": """
        FROM BASE
        ADD a.tar /plain/
        ADD a.tar.gz /gzip
        ADD a.tar.bz2 a.tar.xz /both/
        ADD text.gz plain.txt tree /unchanged/
        COPY a.tar.gz /copied/
    """,
    "variables": r"""
        ARG GLOBAL=global UNSEEN=unseen
        ARG IMAGE=BASE
        FROM $IMAGE
        ARG GLOBAL
        ARG GIVEN=default
        ARG SHADOWED=argument
        ENV SHADOWED=variable ONE=1 SPACED="a b" ESCAPED=c\ d SINGLE='$ONE' LITERAL=\$ONE
        ENV OLD form with  spaces
        ENV ONE=2 BEFORE=$ONE
        ENV A=${MISSING:-fallback} B=${ONE:+set} C=${MISSING:+set} D=${ONE}x PATH=/opt:$PATH
        RUN echo "$GLOBAL|$UNSEEN|$GIVEN|$SHADOWED|$FROM_BASE|$OLD|$BEFORE" >/seen
        RUN ["sh", "-c", "echo '$ONE' $ONE >/exec-form"]
        COPY plain.txt /to-$GIVEN/
    """,
    "places": """
        FROM BASE
        WORKDIR /a
        WORKDIR b
        ENV NEXT=c
        WORKDIR ../$NEXT/
        RUN pwd >where
        COPY plain.txt .
        COPY other.txt sub/renamed
        RUN ln -s /c /a/alias && mkdir /c && rm /etc/group && ln where twin && chmod 4750 twin
        COPY plain.txt /a/alias/
        RUN ln -s ../not/yet/ /a/ahead && ln -s /nor/this /a/further
        COPY plain.txt /a/ahead/below/
        WORKDIR /a/further
        SHELL ["/bin/sh", "-ec", "echo \\"$0\\" >/by-shell"]
        RUN these words
    """,
    "stages": """
        FROM BASE AS maker
        ENV MADE=here
        RUN mkdir -p /out/sub && echo 1 >/out/one.bin && echo 2 >/out/two.bin && \\
            echo 3 >/out/sub/three && chown -R app /out/sub && ln -s sub/three /out/link
        FROM maker AS child
        RUN echo $MADE >/inherited
        FROM BASE AS unused
        RUN false
        FROM scratch
        COPY --from=BASE /bin /bin
        COPY --from=0 /out /whole
        COPY --from=maker /out/*.bin /picked/
        COPY --from=maker /out/link /followed
        COPY --from=child --chown=9:9 /inherited /
        WORKDIR /tmp
        RUN ["/bin/sh", "-c", "mkdir -p /etc; chmod 1777 /tmp"]
    """,
    "records": """
        FROM BASE
        ARG PORT=8080
        LABEL one=1 "two words"="a b" port=$PORT
        EXPOSE 80 53/udp $PORT/tcp
        VOLUME /data /logs
        VOLUME ["/json"]
        STOPSIGNAL SIGQUIT
        HEALTHCHECK --interval=30s --retries=3 CMD test -e /ok
        ENTRYPOINT ["echo", "entry"]
    """,
    "commands": """
        FROM BASE
        CMD echo "shell $FORM"
        ENTRYPOINT exec env
    """,
}


@pytest.fixture(scope="module")
def base():
    with running_registry() as registry:
        yield registry.push("base:1", base_image())


@pytest.fixture
def context(tmp_path) -> Path:
    place = tmp_path / "context"
    for name, content in CONTEXT.items():
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        (place / name).write_bytes(content)
    (place / "run.sh").chmod(0o755)
    (place / "tree/deep").chmod(0o710)
    os.chown(place / "plain.txt", 4242, 4242)
    (place / "link-to-plain").symlink_to("plain.txt")
    (place / "tree/link").symlink_to("../nowhere")
    return place


def with_buildah(context: Path) -> tuple[dict, dict]:
    """The tree and the configuration."""
    scratch = context.with_name("buildah")
    script = f"""
        mkdir {scratch}; mount -t tmpfs scratch {scratch}; mount -t tmpfs run /run
        mount -t tmpfs lib /var/lib
        buildah() {{ command buildah --root {scratch}/root --storage-driver vfs "$@"; }}
        buildah build --isolation chroot --format docker --tls-verify=false -t made \\
            --build-arg GIVEN=given {context} >&2
        buildah inspect --type image made >{scratch}.json
        chroot "$(buildah mount "$(buildah from made)")" /bin/busybox "$@"
    """
    line = ["unshare", "--mount", "sh", "-ec", script, "sh", *PACK]
    environment = {"PATH": "/usr/sbin:/usr/bin:/bin", "TMPDIR": str(scratch), "HOME": str(scratch)}
    done = subprocess.run(line, env=environment, capture_output=True, timeout=TIMEOUT, check=False)
    assert done.returncode == 0, done.stderr.decode()[-1000:]
    inspected = json.loads(scratch.with_suffix(".json").read_text())
    return tree_of(done.stdout), inspected["Docker"]["config"]


def in_berths_words(config: dict) -> dict:
    labels = {key: text for key, text in config["Labels"].items() if "buildah" not in key}
    return {
        "user": config["User"] or "root",
        "env": dict(each.split("=", 1) for each in config["Env"]),
        "workdir": config["WorkingDir"].rstrip("/") or "/",
        "entrypoint": config["Entrypoint"] or None,
        "cmd": config["Cmd"] or None,
        "shell": config.get("Shell"),
        "labels": labels or None,
        "exposed_ports": sorted(config.get("ExposedPorts") or ()),
        "volumes": sorted(config["Volumes"] or ()),
        "stop_signal": config.get("StopSignal"),
        "healthcheck": config.get("Healthcheck", {}).get("Test"),
    }


@pytest.mark.parametrize(
    "case", [name if name == "stages" else pytest.param(name, marks=independent) for name in CASES]
)
def test_as_buildah_makes_it(server, api, base, context, case):
    (context / "Dockerfile").write_text(
        CASES[case].replace("BASE", base).replace(f"_{base}", "_BASE")
    )
    wanted_tree, wanted_config = with_buildah(context)
    name = new_name()
    Berth(server.variables).ok(
        "template", "build", "-t", name, "--build-arg", "GIVEN=given", context
    )

    config = variant(api, name)["config"]
    config["healthcheck"] = (config["healthcheck"] or {}).get("test")
    config["exposed_ports"].sort()
    config["volumes"].sort()
    assert config == in_berths_words(wanted_config)
    with server.create(template=name) as sandbox:
        # buildah makes a volume's directory, and Docker's builder does not.
        volumes = {path.lstrip("/") for path in config["volumes"]}
        assert tree_in(sandbox) == {
            key: facts for key, facts in wanted_tree.items() if key not in volumes
        }


HEREDOCS = r"""
FROM BASE
ARG NAME=world
RUN <<EOF
echo "one $NAME" >/script
# a comment is part of it
echo two >>/script
EOF
RUN cat <<A >/first && cat <<-'B' >/second
to $NAME
A
	to $NAME
	B
RUN <<EOF
#!/bin/awk -f
BEGIN { print "by awk" >"/shebang" }
EOF
RUN << 'EOF'
echo apart >/apart
EOF
COPY << EOF /copied-apart
$NAME
EOF
RUN echo $(( 1 << 2 )) "<<QUOTED" >/no-heredoc
COPY <<EOF /expanded
"hello" $NAME \$NAME
EOF
COPY --chmod=700 --chown=app <<'one' <<two /several/
$NAME
one
two
USER app
WORKDIR /made/by/app
RUN sleep 1000 &
RUN ! pidof sleep
"""


@independent
@pytest.mark.parametrize("dress", ["clean", "CRLF", "BOM"])
def test_heredocs_as_the_reference_prescribes(server, api, base, dress):
    text = HEREDOCS.replace("BASE", base)
    text = text.replace("\n", "\r\n") if dress == "CRLF" else "\ufeff" * (dress == "BOM") + text
    with server.create(template=build(api, text).succeed().tag) as sandbox:
        tree = tree_in(sandbox)
    contents = {
        "script": b"one world\ntwo\n",
        "first": b"to world\n",
        "second": b"to $NAME\n",
        "shebang": b"by awk\n",
        "apart": b"apart\n",
        "copied-apart": b"world\n",
        "no-heredoc": b"4 <<QUOTED\n",
        "expanded": b'"hello" world $NAME\n',
    }
    assert {name: tree[name] for name in contents} == {
        name: ("file", "0o644", 0, 0, content) for name, content in contents.items()
    }
    assert tree["several/one"] == ("file", "0o700", 1200, 1300, b"$NAME\n")
    assert tree["several/two"][4] == b""
    assert tree["made/by/app"] == ("directory", "0o755", 1200, 1300, b"")


CLEAN = "FROM BASE\nENV A=1 B=2\nRUN echo $A $B >/made\nCOPY plain.txt /\nCMD run\n"


@independent
@pytest.mark.parametrize(
    "dressed",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        "from BASE\nenv A=1 B=2\nRun echo $A $B >/made\ncopy plain.txt /\ncmd run",
        CLEAN.replace("$B", "\\  \r\n  # a comment \\\r\n\r\n$B").replace("B=2", "\\\n#\n\tB=2"),
        "\ufeff# escape=`\r\n" + CLEAN.replace("$B", "`\n$B"),
    ],
    ids=["CRLF", "BOM", "lower case", "comments", "escape"],
)
def test_a_dockerfile_builds_like_its_clean_form(server, base, context, dressed):
    digests = []
    for text in (CLEAN, dressed):
        (context / "Dockerfile").write_bytes(text.replace("BASE", base).encode())
        digests.append(Berth(server.variables).ok("template", "build", "-t", new_name(), context))
    assert digests[0] == digests[1]


@independent
def test_a_removed_working_directory_comes_back(server, api, base):
    text = f"FROM {base}\nWORKDIR /a/b\nRUN rm -r /a\nRUN pwd >/where; rm -r /a"
    with server.create(template=build(api, text).succeed().tag) as sandbox:
        assert sandbox.output("cat /where; pwd").split() == ["/a/b", "/a/b"]


@independent
def test_a_whole_root_can_be_added(server, api):
    provided = [file("etc/hosts", "gone"), file("proc/a"), directory("dev"), file("dev/null", "x")]
    root = file("root.tar", tar(*busybox(), *provided, directory("run/sshd")))
    made = build(api, "FROM scratch\nADD root.tar /\nRUN mkdir /run/made", [root]).succeed()
    with server.create(template=made.tag) as sandbox:
        seen = sandbox.output("ls -d /run/made /run/sshd; cat /dev/null; grep gone /etc/hosts || :")
    assert seen.split() == ["/run/made", "/run/sshd"]


@independent
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("RUN true", "line 1: only ARG can come before the first FROM"),
        ("FROM x\n\n# note\nRUNN true", "line 4: RUNN is no instruction"),
        ("# note\rFROM x\r", "line 1: lines must end with LF or CRLF"),
        ("FROM x\nONBUILD RUN true", "line 2: ONBUILD is not supported"),
        ("FROM x\nRUN a \\\n b\nRUN --mount=type=cache true", "line 4: RUN --mount is not"),
        ("FROM x\nRUN <<EOF\ntrue", "line 2: no line ends the heredoc EOF"),
        ("# syntax=example.com/other\nFROM x", "line 1: the syntax example.com/other is not"),
    ],
)
def test_what_is_unsupported_is_refused_at_once(api, text, words):
    reply = api.post("/v1/template-builds", {"tags": ["x"], "dockerfile": text}, key=True)
    assert words in reply.error(400, "invalid_request")["message"]


@independent
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("RUN echo last words; exit 3", "RUN: the command exited with status 3"),
        ('RUN ["missing"]', 'find the executable "missing"'),
        ("COPY missing /", "missing is not in the context"),
        ("COPY ../../etc/passwd /", "is not in the context"),
        ("COPY outside /", "outside is not in the context"),
        pytest.param(f"COPY *{'/a' * 30_000} /", "path can have 4095 bytes", id="long source"),
        pytest.param(f"COPY {'* ' * 7_000}/", "can take 20000 sources", id="many sources"),
        pytest.param(f"COPY *{'a' * 255} /", "wildcard can have 255 bytes", id="long wildcard"),
        pytest.param(
            "COPY " + "<<E " * 101 + "/" + "\nE" * 101, "100 heredocs", id="many heredocs"
        ),
        ("COPY a b /one", "must be a directory"),
        ("COPY --chown=nobody a /", 'no user "nobody"'),
        ("COPY --chmod=u+x a /", "octal"),
        ("COPY --from=0 a /", "not an earlier stage"),
        ("ADD https://example.com/a.git /", "Git repository is not supported"),
        ("ADD climbs.tar /", "leads out of the archive"),
        ("ENV A=${B:?needed}", "B: needed"),
        ('ENV A="open', 'a closing " is missing'),
        ("EXPOSE http", "is not PORT"),
        ("SHELL bash", "takes a list"),
        ("FROM --platform=linux/arm64 scratch", "linux/arm64 is not supported"),
        ("FROM seed:other", "no release tagged other"),
    ],
)
def test_a_failure_names_its_line(api, base, line, words):
    traps = [symlink("outside", "/etc/passwd"), file("climbs.tar", tar(file("../a")))]
    message = build(api, f"FROM {base}\n\n{line}\n", [file("a"), file("b"), *traps]).fail()
    assert message.startswith("line 3: ") and words in message
