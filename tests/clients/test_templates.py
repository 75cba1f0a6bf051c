import os

import pytest
from e2b import BuildException, Template, wait_for_file
from support import everything, new_name, new_only, output

# It has only busybox: no bash, no sudo and no user of that name.
IMAGE = os.environ.get("TEST_IMAGE")
LOGIN = dict(zip(("username", "password"), os.environ.get("TEST_LOGIN", "").split(), strict=False))


def small(context=None):
    return Template(file_context_path=context).from_image(IMAGE, **LOGIN)


def test_each_step_of_the_builder(create, tmp_path):
    (tmp_path / "src/deep").mkdir(parents=True)
    for name in ("src/a.txt", "src/b.md", "src/deep/c.txt", "one $x"):
        (tmp_path / name).write_text(name)
    template = (
        small(tmp_path)
        .copy("src/*.txt", "texts")
        .copy("src", "/opt/all", user="root", mode=0o700)
        .set_workdir("/app")
        .copy("one $x", "./")
        .set_envs({"PATH": "/opt/all:$PATH", "QUOTED": 'a "b" \\c'})
        .run_cmd("id -un >/by-root", user="root")
        .set_user("other")
        .run_cmd(f"echo from the build; id -un >/tmp/by-other # {tmp_path}")
        .set_user("user")
        .set_start_cmd("echo $QUOTED >started", wait_for_file("started"))
    )
    name, logs = new_name(), []
    first = Template.build(template, name, cpu_count=1, memory_mb=256, on_build_logs=logs.append)
    assert "from the build" in [entry.message for entry in logs]

    sandbox = create(name)
    assert (sandbox.get_info().cpu_count, sandbox.get_info().memory_mb) == (1, 256)
    assert output(sandbox, "id -un; pwd; cat /by-root /tmp/by-other") == "user\n/app\nroot\nother"
    assert output(sandbox, "cat started one*; echo; echo $PATH").startswith(
        'a "b" \\c\none $x\n/opt/all:/bin'
    )
    files = "stat -c '%n %U %a' /home/user/texts/* /opt/all/deep/*"
    assert output(sandbox, files, user="root").splitlines() == [
        "/home/user/texts/a.txt user 644",
        "/opt/all/deep/c.txt root 700",
    ]
    assert sandbox.files.write("relative", "").path == "/home/user/relative"

    logs.clear()
    Template.build(template, f"{name}:v2", cpu_count=1, memory_mb=256, on_build_logs=logs.append)
    assert "from the build" not in [entry.message for entry in logs]
    Template.assign_tags(name, ["stable"])
    Template.remove_tags(name, "v2")
    assert {tag.tag for tag in Template.get_tags(name)} == {"default", "stable"}
    assert Template.exists(name) and not Template.exists(new_name())
    assert create(f"{name}:{first.build_id}").files.exists("/by-root")


def test_a_failed_step_names_its_cause_and_leaves_no_template():
    name = new_name()
    with pytest.raises(BuildException, match="exited with status 4"):
        Template.build(small().run_cmd("true").run_cmd("exit 4"), name)
    assert not Template.exists(name)
    with pytest.raises(BuildException, match=r"unauthorized|authentication"):
        Template.build(Template().from_image(f"{IMAGE}-other"), name)


def test_skip_cache_runs_a_step_again(create):
    name, drawn = new_name(), set()
    for template in (small(), small(), small().skip_cache()):
        Template.build(template.run_cmd(f"cat /proc/sys/kernel/random/uuid >id # {name}"), name)
        drawn.add(create(name).files.read("id"))
    assert len(drawn) == 2


def test_the_default_base_needs_no_registry(create):
    name = new_name()
    Template.build(Template().from_base_image(), name)
    assert output(create(name), "sudo id -un; python3 -c 'print(1)'") == "root\n1"


@new_only
def test_templates_are_listed_and_deleted():
    name = new_name()
    built = Template.build(small(), name, memory_mb=256)
    assert {"base", name} <= {each.template_id for each in everything(Template.list(limit=1))}
    assert Template.get_info(name).template_id == name
    (build,) = everything(Template.list_builds(name))
    assert (str(build.build_id), build.memory_mb) == (built.build_id, 256)
    assert Template.delete(name) and not Template.delete(name)
