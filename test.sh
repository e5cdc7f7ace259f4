#!/bin/sh
# Runs every test: Go with the race detector, then Python in its own environment.
set -eu
cd "$(dirname "$0")"

# The tests start many real peers each, so packages run one at a time.
go test -race -p 1 ./...
python/test.sh
