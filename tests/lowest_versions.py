"""Installs each declared dependency at its lower bound into a temporary venv, and runs tests there.

Run it through `make test-lowest`. It needs uv, the package index and 8 GB in the temporary folder. Arguments go to
pytest in place of `TESTS`. Packages that the project does not name are at their newest, as a user would get them.
"""

import json
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
LINTERS = {"import-linter", "mypy", "pandas-stubs", "ruff"}
"""No test needs them, and their own requirements would raise ours."""
TESTS = [
    "tests/cluster",  # botocore, and Ray's launcher
    "tests/storage",  # s3fs and fsspec, on a real server
    "tests/data/test_folder.py",  # pillow
    "tests/data/test_images.py",
    "tests/data/test_catalog.py",  # torchvision
    "tests/data/test_spec.py",
    "tests/models",  # timm, transformers, huggingface-hub and safetensors
    "tests/training",  # torch: fused optimizers, compilation and process groups
    "tests/methods/one_shot/test_lethevit.py",
    "tests/methods/one_shot/test_baselines.py",
    "tests/evaluation/test_one_shot.py",  # scikit-learn
    "tests/methods/continual/test_methods.py",
    "tests/config/test_yaml_text.py",  # ruamel.yaml
    "tests/config/test_plan.py",  # pydantic
    "tests/config/test_without_torch.py",
    "tests/config/test_space.py",  # optuna
    "tests/storage/test_lease.py",  # psutil
    "tests/test_records.py",  # the content keys of stored sweeps
    "tests/report",  # pandas, matplotlib, jinja2, tensorboard and rich
    "tests/explain",
    "tests/audit",  # scipy
    "tests/executors/ray/test_tune.py::test_ray_train_gives_the_records_and_weights_of_plain_calls_and_stays_on_loopback",
]


def unreached_bounds(requirements, installed):
    """A bound that the other packages rule out has not been tested. `>=2.2` is reached by any 2.2.x."""
    problems = []
    for need in map(Requirement, requirements):
        bounds = [Version(one.version).release for one in need.specifier if one.operator in (">=", "~=", "==")]
        found = Version(installed[canonicalize_name(need.name)])
        if not bounds or (*found.release, 0, 0)[: len(bounds[0])] != bounds[0]:
            problems.append(f"{need}: the lowest version that can be installed is {found}. Make that the bound.")
    return problems


def main(tests):
    extras = PROJECT["optional-dependencies"]
    shipped = PROJECT["dependencies"] + [line for name in extras.keys() - {"dev"} for line in extras[name]]
    tools = [line for line in extras["dev"] if Requirement(line).name not in LINTERS]
    with tempfile.TemporaryDirectory(prefix="lethe-lowest-") as folder:
        python = f"{folder}/venv/bin/python"

        def uv(*words, **options):
            return subprocess.run([sys.executable, "-m", "uv", *words], cwd=ROOT, check=True, **options)

        uv("venv", "--python", sys.executable, f"{folder}/venv")
        install = ["pip", "install", "--python", python, "--resolution", "lowest-direct"]
        uv(*install, "--editable", ".", *shipped, *tools)
        listing = json.loads(uv("pip", "list", "--python", python, "--format", "json", stdout=subprocess.PIPE).stdout)
        problems = unreached_bounds(shipped, {canonicalize_name(one["name"]): one["version"] for one in listing})
        variables = os.environ | {"PATH": f"{folder}/venv/bin{os.pathsep}{os.environ['PATH']}"}
        line = [python, "-m", "pytest", "-m", "not cluster", *tests]
        status = subprocess.run(line, cwd=ROOT, env=variables, check=False).returncode
    for problem in problems:
        print(f"error: {problem}", file=sys.stderr)
    return status or int(bool(problems))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or TESTS))
