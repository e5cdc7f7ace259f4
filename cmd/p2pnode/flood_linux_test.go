package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fxamacker/cbor/v2"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/internal/testing/proctest"
	"github.com/p2pnode/p2pnode/internal/wire"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

// junk returns bytes that are no message of a job's: noise, CBOR that claims or
// holds far too much, or the right keys with the wrong values.
func junk(r *rand.Rand) []byte {
	noise := make([]byte, r.IntN(200))
	for i := range noise {
		noise[i] = byte(r.Uint32())
	}
	values := []any{nil, -1, uint64(1) << 63, "\x1b[2J../../x", noise, []any{}, []any{noise, 1}, map[int]any{}, map[int]any{1: noise, 2: -1}}
	var data []byte
	switch r.IntN(8) {
	case 0:
		return noise
	case 1:
		return []byte{0xa1, 0x03, 0x9b, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 0xff} // an array of 2^40 elements
	case 2:
		return bytes.Repeat([]byte{0xa1, 0x02}, 1000) // maps within maps
	case 3:
		data, _ = cbor.Marshal(map[int]any{1: "study", 3: map[int]any{1 + r.IntN(12): make([]struct{}, 1<<r.IntN(18))}})
	default:
		inner := map[int]any{1 + r.IntN(14): values[r.IntN(len(values))], 1 + r.IntN(14): values[r.IntN(len(values))]}
		data, _ = cbor.Marshal(map[int]any{1: []any{"study", fmt.Sprint("job-", r.Int()), values[r.IntN(len(values))]}[r.IntN(3)], 2 + r.IntN(4): inner})
	}
	return data
}

// flood has n send commands and open streams as fast as it may, until the test ends.
func flood(t *testing.T, n *node.Node, targets []*proctest.Peer) (streams *atomic.Int64) {
	ctx, stop := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	t.Cleanup(func() {
		stop()
		wg.Wait()
	})
	streams = new(atomic.Int64)
	stream := func(r *rand.Rand, name string) {
		s, err := n.OpenStream(ctx, targets[r.IntN(len(targets))].ID, name)
		if err != nil {
			return
		}
		body := junk(r)
		length := []int{len(body), len(body), len(body) + 1, 1 << 31}[r.IntN(4)]
		_ = s.SetDeadline(time.Now().Add(20 * time.Millisecond))
		_, _ = s.Write(append(binary.BigEndian.AppendUint32(nil, uint32(length)), body...))
		_, _ = io.Copy(io.Discard, s)
		// Some stay open and idle, to take up whatever places there are.
		if streams.Add(1)%4 != 0 {
			_ = s.Reset()
		}
	}
	large := make([]byte, wire.MaxPayload)
	for seed, step := range []func(*rand.Rand){
		func(*rand.Rand) { _ = n.Broadcast(ctx, commands.Message{Command: "ping"}) },
		func(*rand.Rand) { _ = n.Broadcast(ctx, commands.Message{Command: "ping", Payload: large}) },
		func(r *rand.Rand) { _ = n.Broadcast(ctx, commands.Message{Command: "p2pnode/job", Payload: junk(r)}) },
		func(r *rand.Rand) { stream(r, "p2pnode/sum") },
		func(r *rand.Rand) { stream(r, "p2pnode/fetch") },
		func(r *rand.Rand) { stream(r, "p2pnode/parcel") },
	} {
		wg.Go(func() {
			for r := rand.New(rand.NewPCG(uint64(seed), 0)); ctx.Err() == nil; {
				step(r)
			}
		})
	}
	return streams
}

type processTarget struct{ p *proctest.Peer }

func (t processTarget) ID() peer.ID { return t.p.ID }
func (t processTarget) Addrs() []multiaddr.Multiaddr {
	return []multiaddr.Multiaddr{multiaddr.StringCast(t.p.Addr())}
}

// overrun joins p, sends it 64 MB without waiting for credit, and then a frame
// that is none.
func overrun(t *testing.T, p *proctest.Peer, frame []byte) {
	puppet := nettest.NewPuppet(t)
	puppet.Join(processTarget{p})
	request := &wire.Request{Command: "ping", Payload: make([]byte, wire.MaxPayload)}
	for seq := range uint64(64) {
		e := &wire.Envelope{Origin: []byte(puppet.ID()), Epoch: 1, Seq: seq + 1, Slot: uint32(seq), Ttl: 1, Messages: []*wire.Message{{Kind: &wire.Message_Request{Request: request}}}}
		puppet.Send(&wire.Frame{Kind: &wire.Frame_Copy{Copy: &wire.Copy{Id: seq, Envelope: puppet.Sign(e), Ttl: 1}}})
	}
	_, _ = puppet.Stream.Write(frame)
	p.Await(puppet.ID().String() + ` reason="it sent a malformed message`)
}

func peakMemory(t *testing.T, p *proctest.Peer) (megabytes int) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	if _, scanErr := fmt.Sscan(rest, &megabytes); err != nil || scanErr != nil {
		t.Fatal(err, scanErr)
	}
	return megabytes >> 10
}

func TestRoundsFinishWhileAMemberFloods(t *testing.T) {
	trainers := startStatic(t, 3, asMesh)
	flooder := nettest.Start(t, node.Config{Static: true, Outbound: wire.MaxSlots})
	for _, p := range trainers {
		nettest.Connect(t, flooder, processTarget{p})
	}
	streams := flood(t, flooder, trainers)
	proctest.Eventually(t, "the flood is under way", func() bool { return streams.Load() > 300 })

	in := savedModel(t, namedTensors{"w": {DType: weights.F32, Shape: []int{1 << 20}, Data: make([]byte, 4<<20)}})
	for round, frame := range [][]byte{
		binary.AppendUvarint(nil, 1<<40), // far too long
		{4, 0xff, 0xff, 0xff, 0xff},      // not protobuf
		{6, 0x3a, 4, 0x0a, 2, 0x0a, 0},   // an announcement that nobody signed
	} {
		var verbs []*proctest.Process
		for _, p := range trainers {
			verbs = append(verbs, p.Verb("average", "--json", "--job", "study", "--peers", "3", "--samples", "1", in, "-o", filepath.Join(p.Dir, "out")))
		}
		overrun(t, trainers[round], frame)
		for _, verb := range verbs {
			if got := decoded[map[string]any](t, verb.Output()); got["round"] != float64(round+1) || got["samples"] != 3.0 {
				t.Errorf("round %d gave %v", round+1, got)
			}
		}
	}
	for _, p := range trainers {
		status, peak := p.Status(), peakMemory(t, p)
		t.Logf("%d MB at the peak, after %d MB, %d pings and %d bad job messages", peak, status.BytesReceived>>20, status.Commands["ping"].Executed, status.Commands["p2pnode/job"].Failed)
		if peak > 400 || status.Commands["p2pnode/job"].Failed == 0 || strings.Contains(p.Stderr(), "panic") || strings.Contains(p.Stderr(), "\x1b") {
			t.Error("that is too much memory, or no flood, or the log shows a panic or a terminal code")
		}
	}
}
