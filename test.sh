#!/bin/sh
# Runs every test: Go with the race detector, then Python in its own environment.
set -eu
cd "$(dirname "$0")"

# The tests start many real peers each, so packages run one at a time. Go would
# not notice a change in the binary that they build, so none is cached.
go test -race -count=1 -p 1 ./...
python/test.sh
