#!/bin/sh
# Tests the package with the frameworks that it has adapters and callbacks for.
#
#   python/frameworks.sh [PYTEST ARGUMENTS]   the tests, on models that they build
#   python/frameworks.sh --lora               measures the LoRA example; downloads distilgpt2
#   python/frameworks.sh --install            only makes the environment
#
# TORCH_PYTHON names an interpreter that has PyTorch. The rest is installed on top of it.
set -eu
cd "$(dirname "$0")/.."
: "${TORCH_PYTHON:?must name an interpreter that has PyTorch}"

venv=${XDG_CACHE_HOME:-$HOME/.cache}/p2pnode-ci/frameworks
stamp=$(echo "$TORCH_PYTHON" | cat - python/frameworks.txt)
if [ "$stamp" != "$(cat "$venv/installed" 2>/dev/null)" ]; then
	echo "Setting up $venv"
	"$TORCH_PYTHON" -m venv --clear "$venv"
	"$TORCH_PYTHON" -c 'import os, torch; print(os.path.dirname(torch.__path__[0]))' \
		>"$("$venv/bin/python" -c 'import site; print(site.getsitepackages()[0])')/pytorch.pth"
	"$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
		-r python/frameworks.txt
	echo "$stamp" >"$venv/installed"
fi
[ "${1:-}" != --install ] || exit 0

go build -o bin/p2pnode ./cmd/p2pnode
export P2PNODE_BIN="$PWD/bin/p2pnode" PYTHONPATH="$PWD/python/src" OMP_NUM_THREADS=1
if [ "${1:-}" = --lora ]; then
	exec "$venv/bin/python" bench/lora/measure.py
fi
exec "$venv/bin/python" -m pytest python/tests/frameworks "$@"
