//go:build slow && unix

package main

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/weights"
)

func TestManySecureTrainersDoNotOverflow(t *testing.T) {
	peers := startStatic(t, 12, asStar)
	updates, samples := randomTensors(rand.New(rand.NewPCG(3, 4)), 12), slices.Repeat([]int64{1, 1e9}, 6)
	for _, update := range updates {
		update["extreme"] = weights.Of([]float32{math.MaxFloat32, -math.MaxFloat32})
	}
	got, _ := averageAll(t, peers, "j", updates, samples, "--secure", "--peers=12")
	wantSecureMean(t, got, nil, updates, samples)
}

func TestManySecureTrainersLearnAsWellAsPlainOnes(t *testing.T) {
	plain, _ := runTrial(t, "--rounds 10")
	secure, shown := runTrial(t, "--rounds 10 --secure")
	if wantWords(t, shown, "Sums are secure"); plain.Accuracy < 0.9 || math.Abs(secure.Accuracy-plain.Accuracy) > 0.003 {
		t.Errorf("the accuracy is %v, and %v in a plain job", secure.Accuracy, plain.Accuracy)
	}
}

func TestManySecureTrainersSurviveChaos(t *testing.T) {
	run, _ := startTestnet(t, strings.Fields("--json --secure --chaos --topology ring --model-mb 0.2 --fault-every 1500ms --duration 20s")...)
	r := decoded[struct {
		Rounds, Faults int
		Hashes         []string
	}](t, run.Output())
	if wantOneHash(t, r.Hashes, 5); r.Rounds < 5 || r.Faults < 5 {
		t.Errorf("got %+v", r)
	}
}
