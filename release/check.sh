#!/bin/sh
# Installs p2pnode as users do, each time into a new Python environment outside
# the checkout, and runs it there: from a wheel, then from the git URL of HEAD.
#
#   release/check.sh [WHEEL]   without WHEEL, one is built for this machine
set -eu

root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
python=${PYTHON:-python3}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM

# With the setting that the tests were built with, Go's cache has most of the work.
CGO_ENABLED=$(go env CGO_ENABLED)
export CGO_ENABLED

# isolated COMMAND... runs it where neither the checkout nor a p2pnode on PATH can help.
isolated() {
	(cd "$scratch" && env -i HOME="$scratch" TMPDIR="$scratch" PATH="$scratch/nothing" "$@")
}

# check NAME REQUIREMENT
check() {
	"$python" -m venv --without-pip "$scratch/$1"
	"$python" -m pip --python "$scratch/$1/bin/python" install --quiet --no-compile "$2"
	isolated "$1/bin/python" -I - "$1" <"$root/release/two_peers.py"
	echo "$1: two Python trainers agree"
}

if [ $# -eq 0 ]; then
	"$python" -m pip wheel --quiet --no-deps --wheel-dir "$scratch" "$root"
	set -- "$scratch"/*.whl
fi
check wheel "$1"
isolated wheel/bin/p2pnode testnet --json >"$scratch/testnet.json"
"$python" -c 'import json, sys; sys.exit(json.load(sys.stdin)["accuracy"] < 0.9)' <"$scratch/testnet.json"
echo "wheel: the testnet trains"
check git "git+file://$root"
