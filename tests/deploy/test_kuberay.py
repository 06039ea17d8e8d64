import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml

from tests.deploy.files import DEPLOY, PINNED_IMAGE, tool
from tests.support.jobs import GRPO_TRACE, clean_environment

pytestmark = pytest.mark.server


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    """With the change that kustomization.yaml tells of."""
    folder = shutil.copytree(DEPLOY / "kubernetes", tmp_path_factory.mktemp("deploy") / "kubernetes")
    file = folder / "kustomization.yaml"
    file.write_text(re.sub(r"  - (hub|job)\.yaml\n", "", file.read_text()).replace("# - kuberay", "- kuberay"))
    built = yaml.safe_load_all(tool("kustomize", "build", folder))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in built}


@pytest.fixture(params=["head", "worker"])
def pod(objects, request):
    spec = objects["RayCluster/grpo"]["spec"]
    return (spec["headGroupSpec"] if request.param == "head" else spec["workerGroupSpecs"][0])["template"]


def without_unknown_fields(schema):
    """The API server would drop them in silence."""
    if not isinstance(schema, dict):
        return schema
    inner = {name: without_unknown_fields(value) for name, value in schema.items()}
    is_closed = schema.get("type") == "object" and "properties" in schema
    return {"additionalProperties": False, **inner} if is_closed else inner


def test_the_cluster_fits_the_schema_of_kuberay(objects):
    if not (file := os.environ.get("GRPO_TRACE_TEST_KUBERAY_CRD")):
        pytest.skip("GRPO_TRACE_TEST_KUBERAY_CRD names no ray.io_rayclusters.yaml")
    [version] = [each for each in yaml.safe_load(Path(file).read_text())["spec"]["versions"] if each["name"] == "v1"]
    schema, cluster = without_unknown_fields(version["schema"]["openAPIV3Schema"]), objects["RayCluster/grpo"]
    jsonschema.validate(cluster, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**cluster, "spec": {**cluster["spec"], "workerGroupSpec": []}}, schema)


def test_a_pod_fits_the_schema_of_kubernetes(pod):
    template = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "ray"}, "template": pod}
    kubernetes_validate.validate(template, kubernetes_validate.utils.latest_version(), strict=True)


def test_a_pod_has_no_privileges_and_all_that_it_mounts_is_there(objects, pod):
    spec = pod["spec"]
    assert (spec["securityContext"]["runAsNonRoot"], spec["automountServiceAccountToken"]) == (True, False)
    volumes = {each["name"]: each for each in spec["volumes"]}
    assert f"ConfigMap/{volumes['install']['configMap']['name']}" in objects
    assert f"PersistentVolumeClaim/{volumes['shared']['persistentVolumeClaim']['claimName']}" in objects
    for container in (*spec["initContainers"], *spec["containers"]):
        assert container["securityContext"] == {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
        assert re.fullmatch(PINNED_IMAGE, container["image"])
        assert {each["name"] for each in container["volumeMounts"]} <= volumes.keys()


def test_a_pod_runs_kuberays_own_command_under_what_it_has_installed(objects, pod, tmp_path):
    assert objects["RayCluster/grpo"]["metadata"]["annotations"]["ray.io/overwrite-container-cmd"] == "true"
    [installer], [container] = pod["spec"]["initContainers"], pod["spec"]["containers"]
    script = container["args"][0].replace(f"{installer['command'][-1]}/bin/grpo-trace", GRPO_TRACE[0])
    generated = """printf '%s' '{"accelerator": 1}'"""  # quoted, as --resources is
    environment = clean_environment(KUBERAY_GEN_RAY_START_CMD=generated, GRPO_TRACE_RUN_DIR=str(tmp_path))
    done = subprocess.run([*container["command"], script], env=environment, capture_output=True, timeout=120)
    assert (done.returncode, json.loads(done.stdout)) == (0, {"accelerator": 1})
    assert (tmp_path / "run.json").exists()
