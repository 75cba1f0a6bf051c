"""The fields of a create, at and past each limit."""

import pytest
from contract import NO_SUCH_TEMPLATE, SEED, attempt_create, strings, strings_of_total

AT_THE_LIMIT = {
    "longest template name": {"template": "n" * 255},
    "longest template": {"template": f"{'n' * 255}:{'t' * 128}"},
    "shortest digest": {"template": f"a.b_c-D@sha256:{'a' * 12}"},
    "longest digest": {"template": f"other@blake3:{'0' * 64}"},
    "name": {"name": "é" * 128},
    "env entries": {"env": strings(256, 8, 1)},
    "env key": {"env": strings(1, 128, 1)},
    "env value": {"env": strings(1, 8, 8192)},
    "env total": {"env": strings_of_total(65536, 4096)},
    "env key spelling": {"env": {"1 odd-key": ""}},
    "metadata entries": {"metadata": strings(64, 8, 1)},
    "metadata key": {"metadata": strings(1, 128, 1)},
    "metadata value": {"metadata": strings(1, 8, 1024)},
    "metadata total": {"metadata": strings_of_total(16384, 1024)},
    "least resources": {"resources": {"vcpu": 1, "memory_mib": 128, "disk_mib": 1}},
    "most resources": {"resources": {"vcpu": 32, "memory_mib": 8192, "disk_mib": 131072}},
    "nulls": dict.fromkeys(["runtime", "name", "resources", "network_policy", "idle_timeout"]),
    "unknown field": {"unknown": {"a": [1]}},
}

PAST_THE_LIMIT = {
    "name": ({"name": "é" * 128 + "a"}, "name"),
    "NUL in name": ({"name": "a\0b"}, "name"),
    "env entries": ({"env": strings(257, 8, 1)}, "env"),
    "env key": ({"env": strings(1, 129, 1)}, "env"),
    "env value": ({"env": strings(1, 8, 8193)}, "env"),
    "env total": ({"env": strings_of_total(65537, 4096)}, "env"),
    "NUL in env key": ({"env": {"a\0": "b"}}, "env"),
    "NUL in env value": ({"env": {"a": "b\0"}}, "env"),
    "metadata entries": ({"metadata": strings(65, 8, 1)}, "metadata"),
    "metadata key": ({"metadata": strings(1, 129, 1)}, "metadata"),
    "metadata value": ({"metadata": strings(1, 8, 1025)}, "metadata"),
    "metadata total": ({"metadata": strings_of_total(16385, 1024)}, "metadata"),
    "NUL in metadata": ({"metadata": {"a": "b\0"}}, "metadata"),
    **{
        f"{key} {value}": ({"resources": {key: value}}, f"resources.{key}")
        for key, values in {
            "vcpu": (0, 33),
            "memory_mib": (127, 8193),
            "disk_mib": (0, 131073),
        }.items()
        for value in values
    },
}

WRONG_SHAPE = [
    ({"template": None}, "template"),
    ({"template": 1}, "template"),
    ({"runtime": "docker"}, "runtime"),
    ({"name": 1}, "name"),
    ({"env": None}, "env"),
    ({"env": ["A=b"]}, "env"),
    ({"env": {"A": 1}}, "env"),
    ({"metadata": None}, "metadata"),
    ({"metadata": {"a": 1.5}}, "metadata"),
    ({"metadata": {"a": None}}, "metadata"),
    ({"metadata": {"a": {}}}, "metadata"),
    ({"resources": 1}, "resources"),
    ({"resources": {"vcpu": "2"}}, "resources.vcpu"),
    ({"resources": {"memory_mib": 512.5}}, "resources.memory_mib"),
    ({"network_policy": {}}, "network_policy.egress"),
    ({"network_policy": {"egress": {}}}, "network_policy.egress.default_action"),
    (
        {"network_policy": {"egress": {"default_action": "deny", "alow": []}}},
        "network_policy.egress",
    ),
]

BAD_TEMPLATES = [
    *["", ".", "..", "a/b", "../seed", "a b", "é", "n" * 256],
    *["seed:", "seed:.a", "seed:-a", "seed:a:b", f"seed:{'t' * 129}"],
    *[f"seed@sha256:{digits}" for digits in ("a" * 11, "a" * 65, "A" * 12, "g" * 12)],
    f"seed@md5:{'a' * 32}",
]


def refusal(api, fields):
    return api.post("/v1/sandboxes", {**SEED, **fields}, key=True)


@pytest.mark.runtime_independent
@pytest.mark.parametrize("fields", AT_THE_LIMIT.values(), ids=AT_THE_LIMIT)
def test_at_the_limit(api, fields):
    operation = attempt_create(api, {**NO_SUCH_TEMPLATE, **fields})
    assert operation["terminal_error_code"] == "not_found"


@pytest.mark.runtime_independent
@pytest.mark.parametrize(("fields", "field"), PAST_THE_LIMIT.values(), ids=PAST_THE_LIMIT)
def test_past_the_limit(api, fields, field):
    assert refusal(api, fields).error(400, "invalid_request")["details"] == {"field": field}


@pytest.mark.runtime_independent
@pytest.mark.parametrize(("fields", "field"), WRONG_SHAPE, ids=str)
def test_wrong_shape(api, fields, field):
    error = refusal(api, fields).error(422, "invalid_request")
    assert error["details"]["field"].startswith(field)


@pytest.mark.runtime_independent
@pytest.mark.parametrize("template", BAD_TEMPLATES, ids=lambda text: text[:24])
def test_bad_template_syntax(api, template):
    error = refusal(api, {"template": template}).error(422, "invalid_request")
    assert error["details"] == {"field": "template"}


def test_template_by_name_and_by_digest(api, shared_sandbox):
    digest = shared_sandbox.get()["template_digest"]
    for template in ("seed", f"seed@{digest}", f"seed@{digest[: len('sha256:') + 12]}"):
        assert attempt_create(api, {"template": template})["state"] == "succeeded"


@pytest.mark.runtime_independent
@pytest.mark.parametrize("template", ["seed:other", f"seed@sha256:{'0' * 64}"])
def test_template_without_that_release(api, template):
    operation = attempt_create(api, {"template": template})
    assert operation["terminal_error_code"] == "failed_precondition"
    assert operation["terminal_error"]["reason"] == "template_release_not_found"


@pytest.mark.runtime_independent
@pytest.mark.parametrize("runtime", ["fc", "firecracker", "qemu"])
def test_microvm_runtimes(server, runtime):
    listed = {each["name"]: each for each in server.api.items("/v1/runtimes")}
    promised = listed[runtime.replace("firecracker", "fc")]["resolves_to"]
    assert promised in ({"qemu"} if runtime == "qemu" else {"fc", "qemu"})
    with server.create(runtime=runtime) as sandbox:
        assert sandbox.get()["isolation"]["runtime"] == promised


@pytest.mark.runtime_independent
@pytest.mark.parametrize("runtime", ["ch", "cloud-hypervisor", "gv", "gvisor"])
def test_other_runtimes_fail_and_nothing_stands_in(api, runtime):
    operation = attempt_create(api, {**SEED, "runtime": runtime})
    assert operation["state"] == "failed"
    assert operation["terminal_error_code"] == "failed_precondition"


@pytest.mark.parametrize("lists", [{}, {"allow": [], "deny": [{"domain": "a.example.com"}]}])
def test_policy_that_denies_all_is_accepted(api, lists):
    policy = {"version": "v1", "egress": {"default_action": "deny", **lists}}
    assert attempt_create(api, {**SEED, "network_policy": policy})["state"] == "succeeded"
