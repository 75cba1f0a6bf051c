"""The Helm chart and the Kind recipe, before a real kube-apiserver."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import pytest
import yaml
from kubernetes_support import CHART, CONTEXT, KIND, Tools, api_server, needs_tools

from harness import Json, run_berth
from harness.server import REPOSITORY

pytestmark = [pytest.mark.runtime_independent, needs_tools]

LEAST = {
    "image": {"repository": "images.example.com/berth"},
    "database": {"secretName": "database"},
    "objectStore": {"url": "s3://sandboxes", "secretName": "s3"},
    "clusterKey": {"secretName": "cluster"},
    "tls": {"secretName": "certificate"},
}
AWS_SECRET = {"secretKeyRef": {"name": "aws", "key": "secret"}}
MOST = {
    "image": {"repository": "example.com:5000/berth", "tag": "1.0", "pullSecrets": ["123"]},
    "database": {"secretName": "123", "key": "true"},
    "objectStore": {
        "url": "s3://sandboxes/a#b",
        "endpoint": "https://s3.example.com:9000",
        "region": "eu-west-1",
        "secretName": "s3",
    },
    "clusterKey": {"secretName": "cluster", "key": "0"},
    "tls": {"secretName": "certificate", "allowPlainHttp": True},
    "settings": {
        "public-url": "https://berth.example.com",
        "require-kvm": True,
        "max-memory-mib": 1048576,
        "overcommit": 1.5,
        "egress-permit": ["10.1.0.0/16", "10.2.0.0/16"],
        "egress-ceiling": "/etc/egress/a #b.json",
    },
    "logFormat": "json",
    "templates": ["seed", "code-interpreter-v1"],
    "hostPath": "/mnt/fast disk",
    "ipFamily": "IPv6",
    "drainSeconds": 86400,
    "service": {"type": "LoadBalancer", "port": 8443, "nodePort": 30443, "annotations": {"a": "1"}},
    "networkPolicy": {"clients": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]},
    "priorityClassName": "",
    "resources": {"limits": {"memory": "64Gi"}},
    "nodeSelector": {"example.com/berth": "true"},
    "tolerations": [{"key": "example.com/berth", "operator": "Exists"}],
    "affinity": {
        "nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {
                "nodeSelectorTerms": [{"matchExpressions": [{"key": "kvm", "operator": "Exists"}]}]
            }
        }
    },
    "podAnnotations": {"example.com/scrape": "true"},
    "extraEnv": [{"name": "BERTH_AWS_SECRET_ACCESS_KEY", "valueFrom": AWS_SECRET}],
    "extraVolumes": [{"name": "egress", "configMap": {"name": "egress"}}],
    "extraVolumeMounts": [{"name": "egress", "mountPath": "/etc/egress"}],
}
VALUES = {
    "least": LEAST,
    "most": MOST,
    "proxied": {**LEAST, "tls": {"allowPlainHttp": True}, "networkPolicy": {"enabled": False}},
    "kind": yaml.safe_load((KIND / "values.yaml").read_text()),
}
SUBMIT = (
    "kubectl",
    "create",
    "--dry-run=server",
    "--validate=strict",
    "--warnings-as-errors",
    "-f-",
)
SECRETS = ("BERTH_DATABASE", "BERTH_S3_ACCESS_KEY_ID", "BERTH_S3_SECRET_ACCESS_KEY")


@pytest.fixture(scope="module")
def tools(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Tools]:
    with api_server(tmp_path_factory.mktemp("kubernetes")) as started:
        yield started


def pod_of(objects: dict[str, Json]) -> Json:
    return objects["DaemonSet"]["spec"]["template"]["spec"]


def server_of(objects: dict[str, Json]) -> Json:
    return pod_of(objects)["containers"][0]


def variables_of(container: Json) -> dict[str, Json]:
    return {each["name"]: each.get("value", each.get("valueFrom")) for each in container["env"]}


def manifest(objects: dict[str, Json]) -> str:
    """With a pod, since admission checks more of that than of its template."""
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "one"}, "spec": pod_of(objects)}
    return yaml.safe_dump_all([*objects.values(), pod])


def flags_in_help() -> set[str]:
    return set(re.findall(r"^  --([a-z0-9-]+)", run_berth("serve", "--help").stdout, re.MULTILINE))


def flag_of(variable: str) -> str:
    return variable.removeprefix("BERTH_").lower().replace("_", "-")


@pytest.mark.parametrize("name", VALUES)
def test_the_api_server_accepts_the_chart(tools: Tools, name: str) -> None:
    values = json.dumps(VALUES[name])
    tools.run("helm", "lint", "--strict", CHART, "--values=-", text=values)
    # As helm wrote it too: parsing would hide a repeated key.
    tools.run(*SUBMIT, text=tools.run("helm", "template", name, CHART, "--values=-", text=values))
    said = tools.run(*SUBMIT, text=manifest(tools.render(VALUES[name], "a" * 53)))
    kinds = {line.split("/")[0].split(".")[0] for line in said.splitlines()}
    policy = set() if name == "proxied" else {"networkpolicy"}
    assert kinds == {"configmap", "daemonset", "pod", "service", *policy}


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("readinessProbe:", "readynessProbe:", "unknown field"),
        ("name: cluster-key\n    secret:", "name: other\n    secret:", 'Not found: "cluster-key"'),
        ("maxUnavailable: 1", "maxUnavailable: 0", "cannot be 0"),
        ("port: 8070", "port: 80700", "must be between 1 and 65535"),
        ("system-node-critical", "no-such-class", "no PriorityClass"),
    ],
)
def test_the_api_server_refuses_a_broken_chart(
    tools: Tools, right: str, wrong: str, complaint: str
) -> None:
    text = manifest(json.loads(json.dumps(tools.render(LEAST))))
    assert right in text
    assert complaint in tools.refusal(*SUBMIT, text=text.replace(right, wrong))


def test_an_upgrade_replaces_the_pods_only_if_something_changed(tools: Tools) -> None:
    def upgrade(values: Json) -> Json:
        words = ("upgrade", "--install", "team", CHART, "--namespace=team", "--create-namespace")
        tools.run("helm", *words, "--values=-", text=json.dumps(values))
        return tools.get("team", "daemonset/team-berth")

    first = upgrade(LEAST)
    assert first["spec"]["updateStrategy"]["rollingUpdate"] == {"maxUnavailable": 1, "maxSurge": 0}
    assert upgrade(LEAST)["spec"] == first["spec"]
    changed = upgrade({**LEAST, "settings": {"pool": 8}})
    assert changed["spec"]["template"] != first["spec"]["template"]


def references_to_secrets(found: Json) -> Iterator[tuple[str, str]]:
    if isinstance(found, dict):
        if reference := found.get("secretKeyRef"):
            yield reference["name"], reference["key"]
        if volume := found.get("secret"):
            yield from ((volume["secretName"], each["key"]) for each in volume["items"])
        found = list(found.values())
    for each in found if isinstance(found, list) else ():
        yield from references_to_secrets(each)


def test_the_kind_recipe_installs_and_keeps_its_secret(tools: Tools) -> None:
    tools.run(KIND / "install", CONTEXT)
    secret = tools.get("berth", "secret/berth")["data"]
    workloads = tools.get("berth", "statefulsets,daemonsets")["items"]
    assert [each["metadata"]["name"] for each in workloads] == ["minio", "postgres", "berth"]
    assert set(references_to_secrets(workloads)) == {("berth", key) for key in secret}

    (mapping,) = yaml.safe_load((KIND / "cluster.yaml").read_text())["nodes"][0][
        "extraPortMappings"
    ]
    (port,) = tools.get("berth", "service/berth")["spec"]["ports"]
    assert port["nodePort"] == mapping["containerPort"]
    public_url = VALUES["kind"]["settings"]["public-url"]
    assert public_url == f"http://{mapping['listenAddress']}:{mapping['hostPort']}"

    tools.run(KIND / "install", CONTEXT)
    assert tools.get("berth", "secret/berth")["data"] == secret
    tools.run("kubectl", "delete", "--namespace=berth", "service/berth")  # frees its node port


@pytest.mark.parametrize("name", VALUES)
def test_berth_knows_every_setting_of_the_chart(tools: Tools, name: str) -> None:
    objects = tools.render(VALUES[name])
    used = set(re.findall(r"^(\S+) = ", objects["ConfigMap"]["data"]["berth.conf"], re.MULTILINE))
    for container in pod_of(objects)["initContainers"] + pod_of(objects)["containers"]:
        words = container["command"] + container.get("args", [])
        used |= {word[2:].split("=")[0] for word in words if word.startswith("--")}
        used |= {flag_of(each) for each in variables_of(container) if each.startswith("BERTH_")}
    assert {"database", "drain-on-stop", "state-dir"} <= used
    assert used - flags_in_help() == set()


def test_berth_knows_every_variable_of_the_image() -> None:
    text = "".join(path.read_text() for path in (REPOSITORY / "deploy/image").iterdir())
    used = {flag_of(each) for each in re.findall(r"BERTH_[A-Z0-9_]+", text)}
    assert "state-dir" in used
    assert used - flags_in_help() == set()


def test_berth_reads_the_config_file(tools: Tools, tmp_path: Path) -> None:
    def attempt(settings: Json) -> tuple[str, str]:
        text = tools.render({**LEAST, "settings": settings})["ConfigMap"]["data"]["berth.conf"]
        (tmp_path / "berth.conf").write_text(text)
        paths = ("--config", tmp_path / "berth.conf", "--state-dir", tmp_path / "state")
        done = run_berth("runtime", "default", *paths, env={"BERTH_DEFAULT_RUNTIME": ""})
        return done.stdout, done.stderr

    assert attempt({**MOST["settings"], "default-runtime": "qemu"})[0] == "qemu\n"
    assert 'unknown key "pol"' in attempt({"pol": 1})[1]


def test_the_chart_has_the_version_of_berth() -> None:
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    assert version in run_berth("--version").stdout.split()


def test_secrets_come_only_by_reference(tools: Tools) -> None:
    objects = tools.render(LEAST)
    variables = variables_of(server_of(objects))
    assert all(list(variables[name]) == ["secretKeyRef"] for name in SECRETS)
    assert "Secret" not in objects
    assert not set(SECRETS) & set(variables_of(pod_of(objects)["initContainers"][0]))
    assert pod_of(objects)["automountServiceAccountToken"] is False

    mounts = {each["name"]: each["mountPath"] for each in server_of(objects)["volumeMounts"]}
    files = {
        f"{mounts[volume['name']]}/{item['path']}": volume["secret"]["defaultMode"]
        for volume in pod_of(objects)["volumes"]
        if "secret" in volume
        for item in volume["secret"].get("items", [{"path": "tls.crt"}, {"path": "tls.key"}])
    }
    named = ("BERTH_CLUSTER_KEY", "BERTH_TLS_CERT", "BERTH_TLS_KEY")
    assert files == {variables[name]: 0o400 for name in named}


@pytest.mark.parametrize("name", ["least", "most"])
def test_a_pod_is_killed_neither_in_a_drain_nor_for_its_server(tools: Tools, name: str) -> None:
    objects = tools.render(VALUES[name])
    server = server_of(objects)
    drain = int(variables_of(server)["BERTH_DRAIN_ON_STOP"].removesuffix("s"))
    assert pod_of(objects)["terminationGracePeriodSeconds"] >= drain + 60
    for probe in ("startupProbe", "livenessProbe"):
        assert server[probe]["exec"]["command"] == ["berth-supervisor", "alive"]
    assert server["readinessProbe"]["httpGet"]["path"] == "/readyz"


def test_only_nodes_reach_the_port_of_the_nodes(tools: Tools) -> None:
    objects = tools.render(MOST)
    variables = variables_of(server_of(objects))
    own = {"podSelector": objects["DaemonSet"]["spec"]["selector"]}
    policy = objects["NetworkPolicy"]["spec"]
    peers = {port["port"]: rule["from"] for rule in policy["ingress"] for port in rule["ports"]}
    assert policy["podSelector"] == own["podSelector"]
    assert {f"[::]:{port}": allowed for port, allowed in peers.items()} == {
        variables["BERTH_NODE_LISTEN"]: [own],
        variables["BERTH_LISTEN"]: MOST["networkPolicy"]["clients"],
    }
    assert [port["targetPort"] for port in objects["Service"]["spec"]["ports"]] == ["api"]


def refusal_of(tools: Tools, values: Json) -> str:
    return tools.refusal("helm", "template", "berth", CHART, "--values=-", text=json.dumps(values))


def test_all_missing_values_are_named_at_once(tools: Tools) -> None:
    missing = set(re.findall(r"^- (\S+) is required", refusal_of(tools, {}), re.MULTILINE))
    assert missing == {f"{group}.{key}" for group, keys in LEAST.items() for key in keys}


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"drainSecond": 5}, "drainSecond"),
        ({"drainSeconds": 0}, "drainSeconds"),
        ({"hostPath": "/"}, "hostPath"),
        ({"database": {"secretName": "a", "url": "postgres://a:b@example.com"}}, "url"),
        ({"objectStore": {**LEAST["objectStore"], "url": "sandboxes"}}, "url"),
        ({"objectStore": {**LEAST["objectStore"], "endpoint": "http://a:b@c"}}, "endpoint"),
        ({"service": {"nodePort": 30000}}, "service.nodePort needs"),
        ({"settings": {"database": "postgres://a:b@example.com"}}, "settings.database is the"),
        ({"settings": {"S3_SECRET_ACCESS_KEY": "a"}}, "S3_SECRET_ACCESS_KEY"),
        ({"settings": {"aws-session-token": "a"}}, "is a secret"),
        ({"settings": {"domain": 'a"\ndatabase = "b'}}, "domain"),
        ({"extraEnv": [{"name": "BERTH_DATABASE", "value": "a"}]}, "BERTH_DATABASE is the"),
        ({"extraEnv": [{"name": "BERTH_AWS_SESSION_TOKEN", "value": "a"}]}, "is a secret"),
    ],
)
def test_bad_values_are_refused(tools: Tools, values: Json, complaint: str) -> None:
    assert complaint in refusal_of(tools, {**LEAST, **values})
