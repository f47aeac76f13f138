#!/usr/bin/env bash
# Installs the project on a node, with every package at its version in constraints.txt. The argument names extras.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
venv=$HOME/lethe_ray_venv

"$venv/bin/python" -m pip --version > /dev/null 2>&1 || python3 -m venv "$venv"
"$venv/bin/python" -m pip install --quiet --constraint "$project/cluster/constraints.txt" "$project${1:-}"

# Ray runs each command in a new interactive login shell, and looks for `ray` on its PATH.
line='export PATH="$HOME/lethe_ray_venv/bin:$PATH"'
grep -qsxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >> ~/.bashrc
