# Every target sets up what it needs in .venv, so each works on a fresh machine with Python 3.11 or newer.
PYTHON ?= python3
BIN := .venv/bin
WEED := .venv/seaweedfs/bin/weed

.PHONY: install quickstart test test-slow test-cluster test-gpu test-pretrained test-lowest lint bench

install: .venv/installed

quickstart: install
	$(BIN)/lethe-ray sweep sweeps/quickstart.yaml

test: install
	-$(MAKE) $(WEED)
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-slow: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m slow

# As root, with iproute2, openssh-server and rsync. `ray up` and `ray down` kill by name, so all of it is walled in.
test-cluster: install $(WEED)
	unshare --net --pid --mount-proc --fork --kill-child $(BIN)/pytest -m cluster tests/cluster

test-gpu: install
	LETHE_RAY_TEST_GPU=1 $(BIN)/pytest tests/test_cuda.py

# Downloads the LetheViT paper's eight backbones, 1.2 GB in all.
test-pretrained: install
	LETHE_RAY_TEST_HUB=1 $(BIN)/pytest tests/test_pretrained.py

# Installs every dependency at its lower bound into a temporary venv of 8 GB, and runs tests there.
test-lowest: install $(WEED)
	$(BIN)/python tests/lowest_versions.py $(ARGS)

# For example: make bench ARGS='training mia --npz cifar10_sample.npz'
bench: install
	$(BIN)/python -u benchmarks/speed.py $(ARGS)

lint: install
	$(BIN)/ruff check lethe_ray tests benchmarks sweeps
	$(BIN)/ruff format --check lethe_ray tests benchmarks sweeps
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

# The tests' S3 server. Without it, `make test` skips those that need one.
$(WEED): | install
	if command -v weed; then mkdir -p $(@D) && ln -s "$$(command -v weed)" $@; \
	else micromamba create --yes --quiet --prefix $(CURDIR)/.venv/seaweedfs --channel conda-forge seaweedfs; fi
