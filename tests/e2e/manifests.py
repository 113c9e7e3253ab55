"""Reads deploy/kubernetes."""

import yaml
from harness import ROOT

FOLDER = ROOT / "deploy/kubernetes"
RESOURCES = {
    resource["kind"]: resource for path in FOLDER.glob("*.yaml") for resource in yaml.safe_load_all(path.read_text())
}
(ADAPTER_RULE,) = yaml.safe_load((FOLDER / "adapter/config.yaml").read_text())["rules"]


def queue_query(group_by, label_matchers):
    """The autoscaler's metric, with the blanks filled as prometheus-adapter fills them."""
    return ADAPTER_RULE["metricsQuery"].replace("<<.GroupBy>>", group_by).replace("<<.LabelMatchers>>", label_matchers)
