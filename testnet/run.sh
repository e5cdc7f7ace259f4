#!/bin/sh
# Builds p2pnode and runs its testnet. Every argument goes to `p2pnode testnet`.
set -eu

root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
if ! command -v go >/dev/null; then
	echo "run.sh: Go is needed to build p2pnode; get it from https://go.dev/dl/" >&2
	exit 1
fi
binary=$root/bin/p2pnode$(go env GOEXE)
[ -e "$binary" ] || echo "Building p2pnode. The first time takes a minute or two." >&2
CGO_ENABLED=0 go build -C "$root" -o "$binary" ./cmd/p2pnode
exec "$binary" testnet "$@"
