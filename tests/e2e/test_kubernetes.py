"""The manifests against Kubernetes' own schemas, the real server and promtool. No cluster runs them."""

import re
from copy import deepcopy

import kubernetes_validate
import pytest
import yaml
from harness import TINY
from manifests import ADAPTER_RULE, RESOURCES, queue_query
from observe import Scrape, promtool

OLDEST, NEWEST = "1.30", "1.37"
POD = RESOURCES["Deployment"]["spec"]["template"]
(CONTAINER,) = POD["spec"]["containers"]


@pytest.mark.parametrize("version", [OLDEST, NEWEST])
def test_every_resource_fits_the_strict_schema(version):
    for resource in RESOURCES.values():
        assert kubernetes_validate.validate(resource, version, strict=True) == version


def test_the_schema_catches_a_misspelt_field():
    deployment = deepcopy(RESOURCES["Deployment"])
    deployment["spec"]["template"]["spec"]["containers"][0]["livenessProbe"]["periodSecond"] = 1
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(deployment, NEWEST, strict=True)


def test_the_resources_name_one_another():
    spec = {kind: resource["spec"] for kind, resource in RESOURCES.items()}
    name = {kind: resource["metadata"]["name"] for kind, resource in RESOURCES.items()}
    selectors = [spec[kind]["selector"]["matchLabels"] for kind in ("Deployment", "PodDisruptionBudget")]
    assert [*selectors, spec["Service"]["selector"]] == [POD["metadata"]["labels"]] * 3
    assert spec["Service"]["ports"][0]["targetPort"] == CONTAINER["ports"][0]["name"]
    assert POD["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"] == name["PersistentVolumeClaim"]
    assert spec["HorizontalPodAutoscaler"]["scaleTargetRef"]["name"] == name["Deployment"]
    assert spec["HorizontalPodAutoscaler"]["metrics"][0]["pods"]["metric"]["name"] == ADAPTER_RULE["name"]["as"]


def test_the_server_takes_the_pods_settings_and_answers_its_probes(serve, tmp_path):
    command, _model, *arguments = CONTAINER["args"]
    flags = dict(argument.split("=") for argument in arguments)
    (port,), (mount,) = CONTAINER["ports"], CONTAINER["volumeMounts"]
    annotations = POD["metadata"]["annotations"]
    assert (command, flags.pop("--host")) == ("serve", "0.0.0.0")
    assert flags.pop("--port") == str(port["containerPort"]) == annotations["prometheus.io/port"]
    assert flags["--cache-dir"].startswith(mount["mountPath"] + "/")
    flags["--cache-dir"] = tmp_path
    secrets = {variable["name"]: "secret" for variable in CONTAINER["env"]}
    server = serve(TINY, *(f"{name}={value}" for name, value in flags.items()), env=secrets)

    assert server.get("/v1/models").status == 401
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        request = CONTAINER[probe]["httpGet"]
        assert request["port"] == port["name"]
        assert server.get(request["path"], {"Host": "10.0.0.7:8000"}).status == 200  # The kubelet sends no key.
    assert b"\nvllm:num_requests_waiting " in server.get(annotations["prometheus.io/path"]).body
    # The adapter finds a pod by this series, so it must be there before the first request.
    series, phase = re.match(r'tickwise_(\w+)\{phase="(\w+)"', ADAPTER_RULE["seriesQuery"]).groups()
    assert Scrape(server)(series, phase=phase) == 0


def test_the_autoscalers_metric_is_the_mean_queue_time_and_0_when_idle(tmp_path):
    def series(pod, phase, seconds, requests):
        labels = f'{{namespace="a",pod="{pod}",phase="{phase}"}}'
        return [
            {"series": f"tickwise_request_phase_seconds_{part}{labels}", "values": f"100+{growth}x20"}
            for part, growth in {"sum": seconds, "count": requests}.items()
        ]

    def expect(query, **values):
        samples = [{"labels": f'{{pod="{pod}"}}', "value": value} for pod, value in values.items()]
        return {"expr": query, "eval_time": "5m", "exp_samples": samples}

    case = {
        "interval": "15s",
        "input_series": series("busy", "queue", 30, 15)
        + series("busy", "decode", 90, 15)
        + series("idle", "queue", 0, 0),
        "promql_expr_test": [
            expect(queue_query("pod", 'namespace="a",pod=~"busy|idle"'), busy=2, idle=0),
            expect(f"count by (pod) ({ADAPTER_RULE['seriesQuery']})", busy=1, idle=1),
        ],
    }
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"tests": [case]}))
    assert "SUCCESS" in promtool("test", "rules", tmp_path / "test.yml")
