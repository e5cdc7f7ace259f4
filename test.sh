#!/bin/sh
# Runs every test: Go with the race detector, then Python in its own environment.
set -eu
cd "$(dirname "$0")"

# The tests start many real peers each, so two packages run at a time, and each runs
# several tests that mostly wait. Go would not notice a change in the binary that
# they build, so none is cached.
go test -race -vet=off -count=1 -p 2 -parallel 4 ./...
python/test.sh
