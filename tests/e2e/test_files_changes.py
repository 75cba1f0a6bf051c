"""Change tracking and watch sessions."""

from datetime import timedelta, timezone

import pytest
from contract import is_id, moment
from files_support import Files
from lifecycle_support import sleep_action

from harness import Json, SessionSocket, wait_until
from harness.client import Refused

OFF = {"monitoring_enabled": False, "observed_since": None}
# More events than the kernel queues.
FLOOD = (
    "python3 -ISc \"import os; n = int(open('/proc/sys/fs/inotify/max_queued_events').read())\n"
    "for i in range(n + 1): os.utime('ab'[i % 2])\""
)


@pytest.fixture
def tracked(files):
    yield files
    assert files.call("changes_disable").expect(200) == OFF
    files.await_no_worker()


def modified(files: Files, **window: Json) -> tuple[dict[str, list[str]], Json]:
    reply = files.call("modified", **window).expect(200)
    return {each["path"]: each["kinds"] for each in reply["files"]}, reply


def test_tracking_is_off_until_it_is_enabled(tracked):
    assert modified(tracked)[1] == {
        **OFF,
        "files": [],
        "retained_since": None,
        "cursor": None,
        "overflowed": False,
    }
    tracked.call("changes_enable", roots=[tracked.at("none")]).error(404, "not_found")
    tracked.call("changes_enable", roots=["/etc/passwd"]).error(400, "invalid_request")
    assert not modified(tracked)[1]["monitoring_enabled"]

    enabled = tracked.api.post(f"{tracked.sandbox.path}/files:changes_enable").expect(200)
    assert enabled["monitoring_enabled"] and tracked.call("changes_enable").expect(200) == enabled
    tracked.call("changes_enable", roots=["none"]).error(404, "not_found")
    tracked.sh("mkdir ~/tracked; rmdir ~/tracked")
    (change,) = modified(tracked)[1]["files"]
    assert moment(change.pop("last_modified_at")) >= moment(enabled["observed_since"])
    assert change == {"path": "tracked", "root": "/home/user", "kinds": ["created", "removed"]}


def test_modified_tells_what_changed_since_a_cursor_or_a_time(tracked):
    tracked.sh("mkdir -p old/deep; touch old/deep/a b c d")
    tracked.call("changes_enable", roots=[tracked.top]).expect(200)
    tracked.sh("echo x >>old/deep/a; chmod +x b; rm c; mv d e; mkdir -p new/deep; : >new/deep/f")
    changes, first = modified(tracked)
    assert changes == {
        "old/deep/a": ["modified"],
        "b": ["chmod"],
        "c": ["removed"],
        "d": ["renamed"],
        "e": ["renamed"],
        "new": ["created"],
        "new/deep": ["created"],
        "new/deep/f": ["created"],
    }
    assert first["retained_since"] == first["observed_since"] and not first["overflowed"]
    assert modified(tracked, cursor=first["cursor"])[0] == {}

    tracked.write("b", b"replaced").expect(200)
    tracked.write("g", b"made").expect(200)
    later = {"b": ["modified"], "g": ["created"]}
    changes, second = modified(tracked, cursor=first["cursor"])
    assert changes == later
    since = moment(second["files"][0]["last_modified_at"]).astimezone(timezone(timedelta(hours=-7)))
    assert modified(tracked, since=since.isoformat())[0] == later
    assert modified(tracked, window_seconds=0)[0] == {}
    assert modified(tracked, window_seconds=86400)[0]["b"] == ["modified", "chmod"]

    tracked.sh("mv old moved")
    cursor = modified(tracked)[1]["cursor"]
    tracked.sh("rm moved/deep/a")
    assert modified(tracked, cursor=cursor)[0] == {"moved/deep/a": ["removed"]}


def test_globs_choose_the_paths(tracked):
    script = "mkdir -p .git src/gen; touch .git/a.c src/a.c src/a.o src/gen/b.c Makefile"
    for options, wanted in [
        ({"exclude_globs": ["*.o", "src/gen"]}, {"src", "src/a.c", "Makefile"}),
        ({"include_globs": ["**/*.c"]}, {"src/a.c", "src/gen/b.c"}),
        ({"include_globs": ["a.c"], "use_default_excludes": False}, {".git/a.c", "src/a.c"}),
    ]:
        tracked.sh("rm -rf .git *")
        tracked.call("changes_enable", roots=[tracked.top], **options).expect(200)
        tracked.sh(script)
        assert set(modified(tracked)[0]) == wanted


def watch(files: Files, path: str = "", **fields: Json) -> Json:
    body = {"path": files.at(path), **fields}
    return files.api.post(f"{files.sandbox.path}/file-watch-sessions", body, key=True).expect(201)


def follow(files: Files, session: Json, last_event_id: str | None = None):
    attach = session["attach"]
    headers = {"Authorization": f"Bearer {attach['token']}", "Last-Event-ID": last_event_id}
    stream = files.sandbox.data_plane.stream("GET", attach["events_url"], headers=headers)
    assert stream.read_until("attached").data["session_id"] == session["id"]
    return stream


def told(files: Files, frames) -> list[str]:
    return [
        f"{frame['kind']} {frame['path'].removeprefix(files.top)}"
        for frame in frames
        if frame["type"] == "file_event"
    ]


@pytest.mark.runtime_independent
def test_a_moved_directory_takes_its_own_watches_along_and_no_others(tracked):
    # In byte order these lie before, between and after "a" and "a/b".
    others = ["A", "a-b/c", "a.b", "a0", "ab/c"]
    tracked.sh(f"mkdir -p away top; cd top; mkdir -p a/b/c a/d e/f {' '.join(others)}")
    tracked.call("changes_enable", roots=[tracked.at("top")]).expect(200)
    tracked.sh("mv top/a away; mv top/e top/g")
    cursor = modified(tracked)[1]["cursor"]
    tracked.sh("find . -type d -exec sh -c ': > $0/new' {} ';'")
    directories = [*others, "a-b", "ab", "g", "g/f"]
    expected = {"new", *(f"{each}/new" for each in directories)}
    assert set(modified(tracked, cursor=cursor)[0]) == expected


@pytest.mark.runtime_independent
def test_missed_changes_are_reported(tracked):
    tracked.sh("touch a b")
    tracked.call("changes_enable", roots=[tracked.top]).expect(200)
    cursor = modified(tracked)[1]["cursor"]
    with follow(tracked, watch(tracked, recursive=True)) as stream:
        tracked.sh(
            f"pkill -STOP berth-files; {FLOOD}; mkdir unseen; pkill -CONT berth-files", user="root"
        )
        assert stream.read_until("resync_required").data["reason"] == "file_watch_restarted"
        reply = modified(tracked, cursor=cursor)[1]
        assert reply["overflowed"] and reply["retained_since"] > reply["observed_since"]
        tracked.write("unseen/c", b"", user="root").expect(200)
        assert told(tracked, [stream.read_until("file_event").data]) == ["created /unseen/c"]
    changes, reply = modified(tracked, cursor=reply["cursor"])
    assert changes == {"unseen/c": ["created"]} and not reply["overflowed"]

    tracked.call("changes_enable", roots=[tracked.at("unseen")]).expect(200)
    assert modified(tracked, cursor=reply["cursor"])[1]["overflowed"]


def test_a_watch_streams_changes_until_its_directory_goes(files):
    files.sh("mkdir -p w/sub")
    session = watch(files, "w")
    assert is_id(session["id"], "watch_")
    assert (session["kind"], session["target_path"]) == ("file_watch", files.at("w"))
    stream = follow(files, session)
    files.sh("cd w; : >a; echo x >>a; chmod +x a; mv a 文; : >sub/unseen")
    files.write("w/文", b"y").expect(200)
    files.sh("rm w/文; rm -r w")
    frames = [event.data for event in stream.finish().events]
    assert told(files, frames) == [
        *(f"{kind} /w/a" for kind in ("created", "modified", "chmod", "renamed")),
        *(f"{kind} /w/文" for kind in ("renamed", "modified", "removed")),
        "removed /w/sub",
        "removed /w",
    ]
    assert frames[-1] == {"type": "closed", "reason": "backend_closed"}
    with pytest.raises(Refused) as refusal:
        follow(files, session)
    refusal.value.response.data_plane_error(404, "not_found")


def test_a_watch_has_no_replay_and_ends_when_it_is_revoked(files):
    session = watch(files)
    stream = follow(files, session, "41")
    resync = stream.read()
    assert (resync.id, resync.data["reason"]) == ("42", "cursor_replay_unavailable")
    files.api.delete(f"{files.sandbox.path}/sessions/{session['id']}").expect(200)
    assert stream.finish().events[-1].data["reason"] == "revoked"
    files.await_no_worker()

    with pytest.raises(Refused) as refusal:
        follow(files, watch(files, "/root"))
    refusal.value.response.data_plane_error(403, "forbidden")
    follow(files, watch(files, "/root", user="root")).close()


def test_a_websocket_watches_a_tree(files):
    files.sh("mkdir -p old/deep")
    session = watch(files, recursive=True)
    with SessionSocket.attach(files.sandbox.data_plane, session) as socket:
        socket.read_until("attached")
        socket.write(b"x")
        socket.read_until("error", code="input_not_supported")
        files.sh("mkdir -p old/deep/new/deeper; : >old/deep/new/deeper/a")
        socket.read_until("file_event", path=files.at("old/deep/new/deeper/a"))
        assert told(files, socket.frames)[0] == "created /old/deep/new"
        files.api.delete(f"{files.sandbox.path}/sessions/{session['id']}").expect(200)
        assert socket.finish()[-1] == {"type": "closed", "reason": "revoked"}


def test_both_outlast_sleep_but_not_a_stop(sandbox):
    files = Files(sandbox)
    files.call("changes_enable", roots=[files.top]).expect(200)
    stream = follow(files, watch(files))
    files.write("before", b"").expect(200)
    sandbox.action(sleep_action())
    sandbox.action("wake")
    files.write("after", b"").expect(200)
    assert list(modified(files)[0]) == ["before", "after"]
    wait_until(lambda: stream.read().data.get("path") == files.at("after"), "the second event")

    sandbox.action("stop")
    frames = [event.data for event in stream.finish().events]
    assert told(files, frames) == ["created /before", "created /after"]
    assert "stopped" in frames[-2]["message"] and frames[-1]["reason"] == "error"
    sandbox.action("start")
    assert not modified(files)[1]["monitoring_enabled"]
