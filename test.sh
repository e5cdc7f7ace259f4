#!/bin/sh
# Runs every test: Go, mostly with the race detector, then Python in its own environment.
set -eu
cd "$(dirname "$0")"

# These repeat one step thousands of times, or sum megabytes, which the race detector makes ten times slower.
# TestSystemCalls tests code that its builds leave out.
long='^(TestResourcesLevelOff|TestTenThousandDevices.*|TestRounds|TestASecureRoundOutlivesAContributor|TestSeeds|TestTheChecksFailWithoutWhatTheyGuard|TestThePartsOfASum.*|TestASeedReplaysExactly|TestSystemCalls.*|TestTopologiesAreExact.*|TestEachReducerGives.*|TestANoisySumWaits.*|TestAPrivateJobTakes.*)$'

# The tests start many real peers each, so two packages run at a time, and each runs
# several tests that mostly wait. Go would not notice a change in the binary that
# they build, so none is cached.
go test -race -vet=off -count=1 -p 2 -parallel 4 -skip "$long" ./...
go test -vet=off -count=1 -run "$long" ./federation ./federation/internal/sim ./federation/internal/sums ./edge ./bench/scale ./internal/transport ./internal/treesum
python/test.sh
