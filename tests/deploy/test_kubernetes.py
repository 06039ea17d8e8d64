import re
import subprocess

import kubernetes_validate
import pytest
import yaml

from tests.deploy.files import DEPLOY, PINNED_IMAGE, tool, training
from tests.support.jobs import GRPO_TRACE
from tests.support.programs import free_ports
from tests.support.prometheus import scrape

pytestmark = pytest.mark.server
KUBERNETES = DEPLOY / "kubernetes"


@pytest.fixture(scope="module")
def objects():
    built = yaml.safe_load_all(tool("kustomize", "build", KUBERNETES))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in built}


@pytest.fixture(params=["Job/grpo", "Deployment/grpo-trace-hub"])
def pod(objects, request):
    return objects[request.param]["spec"]["template"]


def variables_of(container):
    return {each["name"]: each.get("value") or each["valueFrom"] for each in container["env"]}


def test_every_object_fits_the_schema_of_kubernetes(objects):
    assert len(objects) == 6
    for each in objects.values():
        kubernetes_validate.validate(each, kubernetes_validate.utils.latest_version(), strict=True)


def test_a_pod_has_no_privileges_and_takes_its_token_from_a_secret(pod):
    spec = pod["spec"]
    assert (spec["securityContext"]["runAsNonRoot"], spec["automountServiceAccountToken"]) == (True, False)
    assert [key for each in (spec, *spec["volumes"]) for key in each if key.startswith("host")] == []
    for container in (*spec["initContainers"], *spec["containers"]):
        assert container["securityContext"] == {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
        assert re.fullmatch(PINNED_IMAGE, container["image"])
    assert variables_of(spec["containers"][0])["GRPO_TRACE_TOKEN"] == {
        "secretKeyRef": {"name": "grpo-trace", "key": "token"}
    }


def test_a_pod_runs_what_its_init_container_has_installed(objects, pod):
    [installer], [container] = pod["spec"]["initContainers"], pod["spec"]["containers"]
    volumes = {each["name"]: each for each in pod["spec"]["volumes"]}
    _, script, prefix = installer["command"]
    assert container["command"][0] == f"{prefix}/bin/grpo-trace"

    def volume_at(container, path):
        [name] = [each["name"] for each in container["volumeMounts"] if path.startswith(each["mountPath"] + "/")]
        return volumes[name]

    assert volume_at(installer, prefix) == volume_at(container, prefix) == {"name": "grpo-trace", "emptyDir": {}}
    files = objects[f"ConfigMap/{volume_at(installer, script)['configMap']['name']}"]["data"]
    assert files[script.rpartition("/")[2]] == (KUBERNETES / "install.sh").read_text()


def test_a_pod_is_scraped_by_its_annotation_or_the_pod_monitor(pod):
    monitor = yaml.safe_load((KUBERNETES / "pod-monitor.yaml").read_text())["spec"]
    [container] = pod["spec"]["containers"]
    [port] = [each["containerPort"] for each in container["ports"] if each["name"] == "metrics"]
    assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert monitor["podMetricsEndpoints"][0]["port"] == "metrics"
    assert pod["metadata"]["annotations"]["prometheus.io/port"] == str(port)
    assert str(port) in (*container["args"], variables_of(container).get("GRPO_TRACE_METRICS_PORT"))


def test_kube_prometheus_stack_selects_the_monitor_and_the_rules():
    monitor, rule = (yaml.safe_load((KUBERNETES / f"{n}.yaml").read_text()) for n in ("pod-monitor", "prometheus-rule"))
    assert monitor["metadata"]["labels"] == rule["metadata"]["labels"] == {"release": "kube-prometheus-stack"}
    assert rule["spec"] == yaml.safe_load((DEPLOY.parent / "dashboards/prometheus/alerts.yml").read_text())


def test_no_example_ends_a_job_that_would_start_again_from_step_0(objects):
    texts = [path.read_text() for path in DEPLOY.rglob("*") if path.is_file()]
    assert [text for text in texts if re.search("on.stall", text, re.IGNORECASE)] == []
    [container] = objects["Job/grpo"]["spec"]["template"]["spec"]["containers"]
    assert "--resume" in container["command"]
    assert "controller-uid" in variables_of(container)["GRPO_TRACE_NAME"]["fieldRef"]["fieldPath"]


def test_the_nodes_find_each_other_and_the_hub(objects):
    job, hub = objects["Job/grpo"]["spec"], objects["Deployment/grpo-trace-hub"]["spec"]
    variables = variables_of(job["template"]["spec"]["containers"][0])
    assert job["completions"] == job["parallelism"] == int(variables["NNODES"])
    assert variables["MASTER_ADDR"] == f"grpo-0.{job['template']['spec']['subdomain']}"
    host, port = variables["GRPO_TRACE_HUB"].split(":")
    for name, workload in ((job["template"]["spec"]["subdomain"], job), (host, hub)):
        selector = objects[f"Service/{name}"]["spec"]["selector"]
        assert selector.items() <= workload["template"]["metadata"]["labels"].items()
    assert objects[f"Service/{host}"]["spec"]["ports"] == [{"name": "hub", "port": int(port), "targetPort": "hub"}]
    assert {"name": "hub", "containerPort": int(port)} in hub["template"]["spec"]["containers"][0]["ports"]


def test_the_install_script_is_clean_and_asks_for_its_source(tmp_path):
    tool("shellcheck", KUBERNETES / "install.sh")
    done = subprocess.run(["sh", KUBERNETES / "install.sh", tmp_path], env={}, capture_output=True, text=True)
    assert (done.returncode, "SOURCE: set it in kustomization.yaml" in done.stderr) == (2, True)


def test_the_containers_commands_and_variables_make_a_job_that_joins_the_hub(objects, jobs, tmp_path):
    hub_port, *metrics_ports = free_ports(3)
    [hub], [trainer] = (
        objects[name]["spec"]["template"]["spec"]["containers"] for name in ("Deployment/grpo-trace-hub", "Job/grpo")
    )

    def start(container, arguments, metrics_port):
        def local(text):
            text = re.sub(r"^.*:7477$", f"127.0.0.1:{hub_port}", text.replace("9464", str(metrics_port)))
            return re.sub(r"^/shared", f"{tmp_path}/shared", text).replace("$(POD)", "grpo-0")

        variables = {name: local(value) for name, value in variables_of(container).items() if isinstance(value, str)}
        variables |= {"GRPO_TRACE_TOKEN": "0" * 64, "NODE_RANK": "0"}
        variables |= dict.fromkeys(("MASTER_ADDR", "OTEL_EXPORTER_PROMETHEUS_HOST"), "127.0.0.1")
        command = [*GRPO_TRACE, *container["command"][1:], *map(local, arguments)]
        return jobs(command, launcher=None, variables=variables, within=container["name"])

    start(hub, hub["args"], metrics_ports[0]).wait_for_text(f"127.0.0.1:{hub_port}")
    job = start(trainer, training(), metrics_ports[1])
    job.wait_for(lambda: list(tmp_path.glob("shared/grpo-trace-hub/*/findings.jsonl")), "the hub to take the job")
    assert (tmp_path / "shared/grpo-trace-runs/grpo-0/findings.jsonl").exists()
    assert all("grpo_" in scrape(port) for port in metrics_ports)
