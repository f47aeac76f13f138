import shutil

import pytest
from deletions import arguments, make_request, of_class

from lethe_ray.cli import main


@pytest.fixture(scope="session")
def _finished(tmp_path_factory):
    make_request(root := tmp_path_factory.mktemp("finished"), of_class(1))
    assert main(arguments(root, "--strict", "--max-accuracy-drop=20", "--subject=<i>T-17</i>")) == 0
    return root


@pytest.fixture
def finished(_finished, tmp_path):
    """A folder with a request whose verdict is forgotten, its result in out/, and the command that made it."""
    root = shutil.copytree(_finished, tmp_path / "request")
    return root, arguments(root, "--strict", "--max-accuracy-drop=20", "--subject=<i>T-17</i>")
