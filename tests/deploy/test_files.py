"""The deployment files, read by the programs that will use them."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml
from dockerfile_parse import DockerfileParser

from certa_client import InvalidArgument
from certa_server.command import serve
from certa_server.settings import Settings
from tests.programs import program

ROOT = Path(__file__).parents[2]
IMAGE = DockerfileParser(str(ROOT))
PROMETHEUS = ROOT / "deploy/prometheus"


def output_of(name, *arguments):
    done = subprocess.run([program(name), *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def services():
    config = output_of("docker-compose", "--profile", "*", "config", "--format", "json")
    return json.loads(config)["services"]


def test_hadolint_finds_nothing():
    assert output_of("hadolint", "--failure-threshold", "style", "Dockerfile") == ""


def test_only_the_server_and_prometheus_start_without_a_profile(services):
    assert set(output_of("docker-compose", "config", "--services").split()) == {
        "certa",
        "prometheus",
    }
    assert services["grafana"]["profiles"] == ["grafana"]
    assert services["loadtest"]["profiles"] == ["loadtest"]


def test_ports_are_published_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_every_mounted_folder_exists(services):
    mounts = [mount for service in services.values() for mount in service["volumes"]]
    folders = [Path(mount["source"]) for mount in mounts if mount["type"] == "bind"]
    assert folders
    assert all(folder.is_dir() for folder in folders)


def test_the_server_understands_every_variable_that_compose_sets(services):
    assert set(services["certa"]["environment"]) <= {option.envvar for option in serve.params}


def test_the_server_understands_every_variable_that_the_ray_examples_set(services):
    _, deployment, _ = yaml.safe_load_all((ROOT / "deploy/kuberay/certa.yaml").read_text())
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    in_compose = {name for name in services["ray-server"]["environment"] if "CERTA" in name}
    for names in (in_compose, {variable["name"] for variable in container["env"]}):
        assert "CERTA_RAY" in names
        assert names <= {option.envvar for option in serve.params}
    assert services["ray-server"]["volumes"] == services["ray-node"]["volumes"]


def test_the_image_is_not_root_and_compose_keeps_its_volume(services):
    steps = {step["instruction"]: step["value"] for step in IMAGE.structure}
    assert int(steps["USER"].partition(":")[0]) > 0
    assert [mount["target"] for mount in services["certa"]["volumes"]] == [steps["VOLUME"]]


def test_the_image_by_itself_will_not_serve_strangers():
    assert "CERTA_ALLOW_ANONYMOUS" not in IMAGE.envs
    with pytest.raises(InvalidArgument, match="--allow-anonymous"):
        Settings(IMAGE.envs["CERTA_DATA"], listen=IMAGE.envs["CERTA_LISTEN"])


def test_prometheus_accepts_its_settings():
    assert "SUCCESS" in output_of("promtool", "check", "config", PROMETHEUS / "prometheus.yml")


def test_every_alert_has_a_unit_test_that_passes():
    assert "SUCCESS" in output_of("promtool", "test", "rules", PROMETHEUS / "alerts_test.yml")
    (group,) = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"]
    tests = yaml.safe_load((PROMETHEUS / "alerts_test.yml").read_text())["tests"]
    tested = {case["alertname"] for test in tests for case in test["alert_rule_test"]}
    assert tested == {rule["alert"] for rule in group["rules"]}
