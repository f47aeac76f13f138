# The checks that CI runs, but for the tests. They use the project's own .venv, so their versions are CI's.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and the import contracts
        entry: make lint
        language: system
        pass_filenames: false
        files: \.(py|toml)$
