"""The shipped cluster files against Ray's schema, and against what that schema lets through."""

import re
import shlex
import tomllib
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import botocore.session
import pytest
from botocore.validate import validate_parameters
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from ray.autoscaler._private.util import prepare_config, validate_config
from ruamel.yaml import YAML, events

ROOT = Path(__file__).parents[2]
EC2 = botocore.session.get_session().get_service_model("ec2")


def read(name):
    return YAML(typ="safe").load((ROOT / name).read_text())


@pytest.fixture(params=["cluster.yaml", "cluster/local.yaml"])
def config(request):
    """With Ray's defaults filled in, since those are what it would run."""
    return prepare_config(read(request.param))


def test_rays_schema_accepts_them(config):
    validate_config(config)
    with pytest.raises(Exception, match="setup_command"):
        validate_config(config | {"setup_command": []})


def test_the_mounts_exist_and_are_enough_to_build_the_project(config):
    assert [source for source in config["file_mounts"].values() if not (ROOT / source).exists()] == []
    assert config["file_mounts"] == {f"~/lethe_ray/{source}": source for source in config["file_mounts"].values()}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = {"pyproject.toml", "cluster", project["project"]["readme"], *wheel["packages"], *wheel["force-include"]}
    assert needed == set(config["file_mounts"].values())


def test_nodes_install_only_through_the_pinned_script_and_start_with_a_token_and_no_dashboard(config):
    for role in ("head", "worker"):
        setup = " ".join(config[f"{role}_setup_commands"])
        assert ("cluster/install.sh" in setup, "pip install" in setup) == (True, False)
    assert config["auth_mode"] == "token"
    assert {"--include-dashboard=false", "--disable-usage-stats"} <= set(
        shlex.split(config["head_start_ray_commands"][-1])
    )


def test_the_file_for_aws_sets_up_and_starts_its_nodes_as_the_tested_file_does():
    shipped, tested = (prepare_config(read(name)) for name in ("cluster.yaml", "cluster/local.yaml"))
    shared = {key for key in shipped | tested if key.endswith("_commands")} - {"initialization_commands"}
    shared |= {"auth_mode", "file_mounts", "rsync_exclude"}
    assert {key: shipped[key] for key in shared} == {key: tested[key] for key in shared}


def test_the_pins_satisfy_the_project_with_every_extra_that_a_user_has_and_leave_nothing_open(config):
    (extras,) = re.findall(r"install\.sh '\[(.*)\]'", " ".join(config["worker_setup_commands"]))
    lines = [line for line in (ROOT / "cluster/constraints.txt").read_text().splitlines() if not line.startswith("#")]
    pins = {canonicalize_name(name): version for name, version in (line.split("==") for line in lines)}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    optional = project["optional-dependencies"]
    assert set(extras.split(",")) == optional.keys() - {"dev"}
    direct = project["dependencies"] + [line for extra in extras.split(",") for line in optional[extra]]
    needs, seen = list(map(Requirement, direct)), set()
    while needs:
        need = needs.pop()
        name = canonicalize_name(need.name)
        assert name in pins, f"{need} is not pinned"
        assert pins[name] in need.specifier, need
        if (key := (name, *sorted(need.extras))) not in seen:
            seen.add(key)
            needs += requirements_on_a_node(name, pins[name], need.extras)


def requirements_on_a_node(name, version, extras):
    """They are known only where the pinned version is the installed one."""
    node = {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": "x86_64"}
    with suppress(metadata.PackageNotFoundError):
        if metadata.version(name) == version:
            return [
                need
                for need in map(Requirement, metadata.requires(name) or [])
                if not need.marker or any(need.marker.evaluate(node | {"extra": extra}) for extra in ("", *extras))
            ]
    return []


def test_the_manual_asks_for_the_quota_that_the_workers_need():
    worker = read("cluster.yaml")["available_node_types"]["gpu"]
    vcpus = worker["max_workers"] * worker["resources"]["CPU"]
    assert f"--quota-code L-3819A6DF --desired-value {vcpus}\n" in (ROOT / "docs/cluster.md").read_text()


def test_aws_would_accept_each_nodes_request_in_that_region():
    config = read("cluster.yaml")
    assert config["provider"].keys() == {"type", "region", "cache_stopped_nodes"}  # so no further port is opened
    assert config["provider"]["region"] in botocore.session.get_session().get_available_regions("ec2")
    for kind in config["available_node_types"].values():
        request = kind["node_config"]
        validate_parameters(request | {"MinCount": 1, "MaxCount": 1}, EC2.operation_model("RunInstances").input_shape)
        assert request["InstanceType"] in EC2.shape_for("InstanceType").enum
        assert not request.keys() & {"SecurityGroupIds", "SecurityGroups", "NetworkInterfaces"}


def test_the_head_trains_nothing_and_spot_gpu_workers_start_from_zero():
    config = read("cluster.yaml")
    head, worker = (config["available_node_types"][name] for name in (config["head_node_type"], "gpu"))
    assert (head["resources"], "InstanceMarketOptions" in head["node_config"]) == ({"CPU": 0}, False)
    assert (worker["min_workers"], worker["max_workers"], worker["resources"]["GPU"]) == (0, config["max_workers"], 1)
    assert worker["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}


def test_both_roles_reach_the_bucket_and_the_head_may_start_a_worker_with_its_role():
    config, resources = read("cluster.yaml"), read("cluster/roles.yaml")["Resources"]
    profiles = {
        one["Properties"]["InstanceProfileName"]: one["Properties"]["Roles"][0]["Ref"]
        for one in resources.values()
        if one["Type"] == "AWS::IAM::InstanceProfile"
    }
    roles = {
        name: profiles[kind["node_config"]["IamInstanceProfile"]["Name"]]
        for name, kind in config["available_node_types"].items()
    }
    for role in roles.values():
        assert resources[role]["Properties"]["ManagedPolicyArns"] == [{"Ref": "BucketAccess"}]
    statements = resources[roles["head"]]["Properties"]["Policies"][0]["PolicyDocument"]["Statement"]
    allowed = {action: statement for statement in statements for action in statement["Action"]}
    assert allowed["iam:PassRole"]["Resource"] == {"Fn::GetAtt": [roles["gpu"], "Arn"]}
    (tagged,) = allowed["ec2:TerminateInstances"]["Condition"]["StringLike"].values()
    assert re.fullmatch(tagged.replace("*", ".*"), config["cluster_name"])
    assert "Policies" not in resources[roles["gpu"]]["Properties"]


def test_the_roles_quote_each_colon_inside_brackets_as_cloudformations_parser_needs():
    in_brackets, unquoted = [False], []
    for event in YAML().parse((ROOT / "cluster/roles.yaml").read_text()):
        if isinstance(event, events.CollectionStartEvent):
            in_brackets.append(event.flow_style)
        elif isinstance(event, events.CollectionEndEvent):
            in_brackets.pop()
        elif isinstance(event, events.ScalarEvent) and in_brackets[-1] and not event.style and ":" in event.value:
            unquoted.append(event.value)
    assert unquoted == []
