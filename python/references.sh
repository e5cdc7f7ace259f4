#!/bin/sh
# Checks the program's numbers against statsmodels, lifelines, XGBoost and dp-accounting.
#
#   python/references.sh [PYTEST ARGUMENTS]   the checks
#   python/references.sh --run SCRIPT ...     runs a benchmark or a long check beside those libraries
#   python/references.sh --install            only makes the environment
set -eu
cd "$(dirname "$0")/.."

venv=${XDG_CACHE_HOME:-$HOME/.cache}/p2pnode-ci/references
if ! cmp -s python/references.txt "$venv/installed"; then
	echo "Setting up $venv"
	"${PYTHON:-python3}" -m venv --clear "$venv"
	"$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
		-r python/references.txt
	cp python/references.txt "$venv/installed"
fi
[ "${1:-}" != --install ] || exit 0

go build -o bin/p2pnode ./cmd/p2pnode
export P2PNODE_BIN="$PWD/bin/p2pnode" PYTHONPATH="$PWD/python/src"
if [ "${1:-}" = --run ]; then
	shift
	exec "$venv/bin/python" "$@"
fi
exec "$venv/bin/python" -m pytest python/tests/references "$@"
