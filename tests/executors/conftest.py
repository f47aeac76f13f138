import pytest
from support import run_here, tiny_sweep


@pytest.fixture(scope="session")
def references(tmp_path_factory):
    storage = tmp_path_factory.mktemp("references")
    run_here(tiny_sweep(storage, "methods={ft: {epochs: 1}}"))
    return storage
