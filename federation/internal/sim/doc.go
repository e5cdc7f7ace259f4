// Package sim runs whole jobs in virtual time, and consists of tests alone. Each peer
// is the real engine, round machine, store and reducers. The simulation stands in for
// what lies around them: the clock, the network, the disk and the training loop.
//
// The scenarios in testdata show the protocol at work, one case each. The seeds strike
// at random, and check every round and every result against what really happened.
//
//	go test ./federation/internal/sim -run Seeds -seeds 100000 -timeout 0 -v
//	go test ./federation/internal/sim -run Seeds -seed 1234 -v   # replay, with a transcript
//	go test ./federation/internal/sim -run Scenarios -rewrite    # then read the difference
//	go test ./federation/internal/sim -tags mutation -run PutBack -v
package sim
