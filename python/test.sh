#!/bin/sh
# Runs the Python package's tests against a freshly built p2pnode.
#
#   python/test.sh [PYTEST ARGUMENTS]   the tests
#   python/test.sh --lint               ruff and mypy
#
# The PyTorch tests run where TORCH_PYTHON names an interpreter that has PyTorch.
set -eu
cd "$(dirname "$0")/.."

if ! cmp -s pyproject.toml .venv/installed.toml; then
	echo "Setting up .venv"
	"${PYTHON:-python3}" -m venv .venv
	.venv/bin/python -m pip install --quiet --disable-pip-version-check -e '.[test,lint]'
	cp pyproject.toml .venv/installed.toml
fi

if [ "${1:-}" = --lint ]; then
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	exec .venv/bin/mypy
fi

go build -o bin/p2pnode ./cmd/p2pnode
export P2PNODE_BIN="$PWD/bin/p2pnode"

.venv/bin/python -m pytest python/tests --ignore python/tests/pytorch --ignore python/tests/frameworks \
	--ignore python/tests/references "$@"

if [ -z "${TORCH_PYTHON:-}" ]; then
	echo "NOT RUN: python/tests/pytorch. Set TORCH_PYTHON to an interpreter that has PyTorch."
	exit 0
fi

# An environment on top of that interpreter's, which is thus left as it was.
stamp=$(echo "$TORCH_PYTHON" | cat - pyproject.toml)
if [ "$stamp" != "$(cat .venv/pytorch/installed.toml 2>/dev/null)" ]; then
	echo "Setting up .venv/pytorch"
	"$TORCH_PYTHON" -m venv --clear .venv/pytorch
	"$TORCH_PYTHON" -c 'import os, torch; print(os.path.dirname(torch.__path__[0]))' \
		>"$(.venv/pytorch/bin/python -c 'import site; print(site.getsitepackages()[0])')/pytorch.pth"
	.venv/pytorch/bin/python -m pip install --quiet --disable-pip-version-check -e . pytest
	echo "$stamp" >.venv/pytorch/installed.toml
fi
.venv/pytorch/bin/python -m pytest python/tests/pytorch "$@"
