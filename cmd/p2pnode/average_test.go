package main

import (
	"bytes"
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
	"github.com/p2pnode/p2pnode/weights"
)

func halfFloat(dtype weights.DType, bits uint16) namedTensors {
	return namedTensors{"w": {DType: dtype, Shape: []int{1}, Data: binary.LittleEndian.AppendUint16(nil, bits)}}
}

func rawSafetensors(header string, data ...byte) []byte {
	return append(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), data...)
}

func TestAverageValues(t *testing.T) {
	peers := startStatic(t, 2, asMesh)
	shapes := func(v float32) namedTensors {
		return namedTensors{
			"[]":    {DType: weights.F32, Shape: []int{}, Data: weights.Of([]float32{v}).Data},
			"[1]":   weights.Of([]float32{v}),
			"[0]":   weights.Of([]float32{}),
			"[3,0]": weights.Of([]float32{}, 3, 0),
		}
	}
	counters := func(v ...int64) namedTensors { return namedTensors{"n": weights.Of(v)} }
	for _, c := range []struct {
		name       string
		a, b, want namedTensors
		na, nb     int64
	}{
		{"weighted", f32s(1, 2), f32s(3, 4), f32s(2.5, 3.5), 10, 30},
		{"counters", counters(5, 1<<53+1), counters(12, 1<<53+1), counters(12, 1<<53+1), 1, 1},
		{"shapes", shapes(1), shapes(3), shapes(2), 1, 1},
		{"bf16", halfFloat(weights.BF16, 0x3f80), halfFloat(weights.BF16, 0x4040), halfFloat(weights.BF16, 0x4000), 1, 1},
		{"f16", halfFloat(weights.F16, 0x4000), halfFloat(weights.F16, 0x4000), halfFloat(weights.F16, 0x4000), 60_000, 60_000},
		{"no-samples-on-one", f32s(1), f32s(9), f32s(9), 0, 5},
		{"samples-past-32-bits", f32s(0), f32s(4), f32s(3), 1 << 40, 3 << 40},
	} {
		t.Log(c.name)
		got, manifest := sameResult(t,
			startAverage(t, peers[0], c.name, savedModel(t, c.a), c.na),
			startAverage(t, peers[1], c.name, savedModel(t, c.b), c.nb))
		wantTensors(t, got, c.want)
		if manifest.Job != c.name || manifest.Round != 1 || manifest.Samples != c.na+c.nb {
			t.Errorf("the manifest is %+v", manifest)
		}
	}

	t.Log("the same tensors in another order")
	const x, y = `"x":{"dtype":"U8","shape":[1],"data_offsets":`, `"y":{"dtype":"U8","shape":[1],"data_offsets":`
	got, _ := sameResult(t,
		startAverage(t, peers[0], "order", savedBytes(t, rawSafetensors("{"+x+"[0,1]},"+y+"[1,2]}}", 1, 7)), 1),
		startAverage(t, peers[1], "order", savedBytes(t, rawSafetensors("{"+y+"[0,1]},"+x+"[1,2]}}", 8, 2)), 1))
	wantTensors(t, got, namedTensors{"x": weights.Of([]uint8{2}), "y": weights.Of([]uint8{8})})

	t.Log("a mask in the starting model and in every update")
	mask := float32(math.Inf(-1))
	start := savedModel(t, f32s(mask, 0))
	got, _ = sameResult(t,
		startAverage(t, peers[0], "mask", savedModel(t, f32s(mask, 1)), 1, "--init", start),
		startAverage(t, peers[1], "mask", savedModel(t, f32s(mask, 3)), 1, "--init", start))
	wantTensors(t, got, f32s(mask, 2))

	t.Log("no samples at all")
	empty := []averaging{
		startAverage(t, peers[0], "weighted", savedModel(t, f32s(7, 7)), 0),
		startAverage(t, peers[1], "weighted", savedModel(t, f32s(7, 7)), 0),
	}
	for _, run := range empty {
		wantExit(t, run.Process, exitFailed, "samples")
	}
	peers[0].Verb("model", "--job", "weighted", "-o", empty[0].out).Output()
	wantTensors(t, tensorsOf(t, empty[0].out), f32s(2.5, 3.5))
}

func TestAverageRefusesABadUpdateAndHarmsNobody(t *testing.T) {
	peers := startStatic(t, 2, asMesh)
	with := func(b weights.Tensor) namedTensors { return namedTensors{"w": weights.Of([]float32{1}), "bias": b} }
	good := savedModel(t, with(weights.Of([]float32{1, 2})))
	sameResult(t, startAverage(t, peers[0], "j", good, 1), startAverage(t, peers[1], "j", good, 1))
	waiting := startAverage(t, peers[0], "j", savedModel(t, with(weights.Of([]float32{3, 4}))), 1)

	extra := with(weights.Of([]float32{1, 2}))
	extra["surplus"] = weights.Of([]float32{1})
	whole := bytesOf(t, good)
	const entry = `{"dtype":"U8","shape":[2],"data_offsets":`
	for _, c := range []struct {
		in    string
		words []string
	}{
		{savedModel(t, f32s(1)), []string{"bias", "F32"}},
		{savedModel(t, extra), []string{"surplus", "F32"}},
		{savedModel(t, with(weights.Of([]float32{1, 2}, 2, 1))), []string{"bias", "[2]", "[2,1]"}},
		{savedModel(t, with(weights.Of([]float64{1, 2}))), []string{"bias", "F32", "F64"}},
		{savedModel(t, with(weights.Of([]float32{1, float32(math.NaN())}))), []string{"bias", "NaN"}},
		{savedModel(t, with(weights.Of([]float32{1, float32(math.Inf(1))}))), []string{"bias", "infinity"}},
		{savedBytes(t, whole[:len(whole)-1]), []string{"raw.safetensors", "truncated"}},
		{savedBytes(t, nil), []string{"raw.safetensors", "empty"}},
		{savedBytes(t, rawSafetensors(`{"a":`+entry+`[0,2]},"b":`+entry+`[1,3]}}`, 1, 2, 3)), []string{"overlap"}},
		{savedBytes(t, rawSafetensors(`{"a":`+entry+`[0,2]},"a":`+entry+`[2,4]}}`, 1, 2, 3, 4)), []string{"duplicate"}},
		{savedBytes(t, rawSafetensors(`{"a":{"dtype":"F8_E5M2","shape":[1],"data_offsets":[0,1]}}`, 1)), []string{"F8_E5M2"}},
		// Larger than the sockets' buffers: the reason must get past the upload.
		{savedBytes(t, append([]byte("PK\x03\x04"), make([]byte, 32<<20)...)), []string{"pickle"}},
		{filepath.Join(t.TempDir(), "absent"), []string{"absent", "no such file"}},
	} {
		run := startAverage(t, peers[1], "j", c.in, 1)
		wantExit(t, run.Process, exitFailed, c.words...)
		if left, _ := os.ReadDir(filepath.Dir(run.out)); len(left) > 0 {
			t.Errorf("a refused update left %v behind", left)
		}
	}
	wantExit(t, startAverage(t, peers[1], "j", good, -1).Process, exitUsage, "--samples is -1")

	got, manifest := sameResult(t, waiting, startAverage(t, peers[1], "j", good, 1))
	wantTensors(t, got, with(weights.Of([]float32{2, 3})))
	if manifest.Round != 2 {
		t.Errorf("round %d, want 2", manifest.Round)
	}
}

func TestAJobSaysTwoOfThreeAndGoesOnWhenTheThirdComes(t *testing.T) {
	peers := startStatic(t, 2, asMesh)
	runs := []averaging{
		startAverage(t, peers[0], "j", savedModel(t, f32s(1)), 1, "--peers", "3"),
		startAverage(t, peers[1], "j", savedModel(t, f32s(2)), 1, "--peers", "3"),
	}
	for i, run := range runs {
		run.Await("2 of 3")
		peers[i].Await("2 of 3")
		wantWords(t, peers[i].Verb("status").Output(), "2 of 3")
		wantWords(t, peers[i].Verb("status", "--json").Output(), "2 of 3")
	}
	third := proctest.Start(t, "--bootstrap", peers[0].Addr())
	got, _ := sameResult(t, append(runs, startAverage(t, third, "j", savedModel(t, f32s(6)), 2, "--peers", "3"))...)
	wantTensors(t, got, f32s(3.75))
}

func TestAverageThatEndsEarlyLeavesTheOutputAlone(t *testing.T) {
	p := proctest.Start(t)
	in, out := savedModel(t, f32s(1)), savedBytes(t, []byte("precious"))
	args := []string{"--samples", "1", in, "-o", out, "--job"}
	wantExit(t, p.Verb("average", append(args, "a", "--timeout", "200ms")...), exitFailed, "1 of 2")

	run := p.Verb("average", append(args, "b")...)
	run.Await("1 of 2")
	_ = run.Signal(os.Interrupt)
	wantExit(t, run, exitFailed, "interrupted")

	run = p.Verb("average", append(args, "c")...)
	run.Await("1 of 2")
	_ = p.Signal(os.Interrupt)
	wantExit(t, run, exitFailed, "the peer is stopping")

	if left, _ := os.ReadDir(filepath.Dir(out)); len(left) != 1 || string(bytesOf(t, out)) != "precious" {
		t.Errorf("the folder holds %v, and the file %q", left, bytesOf(t, out))
	}
}

func TestAnUnwritableOutputFailsBeforeTheRound(t *testing.T) {
	p := proctest.Start(t)
	for _, out := range []string{filepath.Join(t.TempDir(), "absent", "out"), t.TempDir()} {
		run := p.Verb("average", "--job", "j", "--peers", "1", "--samples", "1", savedModel(t, f32s(1)), "-o", out)
		wantExit(t, run, exitFailed, "cannot write "+out)
	}
	if jobs := p.Status().Jobs; len(jobs) > 0 {
		t.Errorf("the peer has started %v", jobs)
	}
}

func TestAverageReadsAPipeAndWritesThroughALink(t *testing.T) {
	p := proctest.Start(t)
	target, link := savedBytes(t, nil), filepath.Join(t.TempDir(), "latest")
	if err := os.Symlink(target, link); err != nil {
		t.Fatal(err)
	}
	cmd := proctest.Command(t, "average", "--dir", p.Dir, "--job", "j", "--peers", "1", "--samples", "1", "/dev/stdin", "-o", link)
	cmd.Stdin = bytes.NewReader(bytesOf(t, savedModel(t, f32s(5))))
	wantWords(t, proctest.Launch(t, cmd).Output(), "round 1", "1 contributor,")
	wantTensors(t, tensorsOf(t, target), f32s(5))
	if info, _ := os.Stat(target); info.Mode().Perm() != 0o600 {
		t.Errorf("a private file became %v", info.Mode())
	}
}

func TestModelHistoryAndForget(t *testing.T) {
	peers := startStatic(t, 3, asLine)
	var last averaging
	for round := range 2 {
		last = startAverage(t, peers[0], "j", savedModel(t, f32s(float32(round))), 10, "--metric", "loss=1")
		sameResult(t, last, startAverage(t, peers[1], "j", savedModel(t, f32s(8)), 30, "--metric", "loss=3"))
	}

	onlooker := peers[2]
	proctest.Eventually(t, "the third peer hears of round 2", func() bool {
		status, _ := onlooker.Client.Job(t.Context(), "j")
		return status.Round == 2
	})
	out := filepath.Join(t.TempDir(), "model")
	sameResult(t, last, averaging{onlooker.Verb("model", "--json", "--job", "j", "-o", out), out})
	history := decoded[[]manifestJSON](t, onlooker.Verb("history", "--json", "--job", "j").Output())
	newest := history[len(history)-1]
	if newest.Round != 2 || history[len(history)-2].Round != 1 || newest.Samples != 40 || newest.Metrics["loss"] != 2.5 {
		t.Errorf("the history is %+v", history)
	}
	wantWords(t, peers[0].Verb("history", "--job", "j").Output(), newest.Hash[:12], "loss=2.5")
	wantWords(t, peers[0].Verb("jobs").Output(), newest.Hash[:12])
	wantExit(t, onlooker.Verb("model", "--job", "typo", "-o", out), exitFailed, "typo")
	wantExit(t, onlooker.Verb("jobs", "forget", "typo"), exitFailed, "typo")

	proctest.Eventually(t, "the first peer hears that the second holds the job", func() bool {
		status, _ := peers[0].Client.Job(t.Context(), "j")
		return slices.Contains(status.Holders, peers[1].ID)
	})
	wantWords(t, peers[0].Verb("jobs", "forget", "j").Output(), "forgot j", peers[1].ID.String())
	peers[1].Verb("jobs", "forget", "j").Output()
	onlooker.Verb("jobs", "forget", "j").Wait() // it may have kept no copy
	for _, p := range peers {
		proctest.Eventually(t, "the job is gone", func() bool { return len(p.Status().Jobs) == 0 })
	}
	got, manifest := sameResult(t,
		startAverage(t, peers[0], "j", savedModel(t, f32s(1, 1)), 1),
		startAverage(t, peers[1], "j", savedModel(t, f32s(3, 3)), 1))
	wantTensors(t, got, f32s(2, 2))
	if manifest.Round != 1 {
		t.Errorf("the name went on with round %d", manifest.Round)
	}
}
