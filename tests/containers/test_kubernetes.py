"""The manifests are rendered and checked against the schemas. No cluster runs them."""

import shutil

import kubernetes_validate
import pytest
import yaml

from support.compose import ROOT, run
from thrust_rl.cli import cli
from thrust_rl_core.config import load_config


@pytest.fixture(scope="module")
def resources(tmp_path_factory):
    folder = shutil.copytree(ROOT / "deploy/kubernetes", tmp_path_factory.mktemp("render") / "kubernetes")
    (folder / "tokens.env").write_text("THRUST_RL_TOKEN=simulate\nTHRUST_RL_ADMIN_TOKEN=steer\n")
    return list(yaml.safe_load_all(run("kubectl", "kustomize", folder)))


def only(resources, kind, name=""):
    (resource,) = (each for each in resources if each["kind"] == kind and name in each["metadata"]["name"])
    return resource


@pytest.mark.parametrize("version", ["1.34", "1.37"])
def test_the_manifests_fit_the_schemas(resources, version):
    kinds = [kubernetes_validate.validate(each, version, strict=True) and each["kind"] for each in resources]
    assert sorted(kinds) == ["ConfigMap", "Job", "Job", "PersistentVolumeClaim", "Secret", "Service"]
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(
            only(resources, "Service") | {"spec": {"portz": []}}, version, strict=True
        )


def test_the_parts_refer_to_each_other_and_to_real_options(resources, caplog):
    learner, simulators = (
        only(resources, "Job", name)["spec"]["template"] for name in ("learner", "simulators")
    )
    (trainer,), (simulator,) = learner["spec"]["containers"], simulators["spec"]["containers"]
    service, secret = only(resources, "Service"), only(resources, "Secret")["metadata"]["name"]
    assert service["spec"]["selector"].items() <= learner["metadata"]["labels"].items()
    claim = learner["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"]
    assert claim == only(resources, "PersistentVolumeClaim")["metadata"]["name"]
    assert trainer["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert {"secretRef": {"name": secret}} in trainer["envFrom"]
    assert [each["valueFrom"]["secretKeyRef"] for each in simulator["env"]] == [
        {"name": secret, "key": "THRUST_RL_TOKEN"}
    ]

    for name, *arguments in (trainer["args"], simulator["args"]):
        options = cli.commands[name].make_context(name, arguments).params
    assert options["learner"] == f"{service['metadata']['name']}:{service['spec']['ports'][0]['port']}"
    assert load_config(environ=only(resources, "ConfigMap")["data"]).env == "CartPole-v1"
    assert not caplog.messages
