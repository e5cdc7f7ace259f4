package link

import (
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/wire"
)

const (
	// batchSize is the most of ordinary traffic that an urgent frame waits behind,
	// short of one large message.
	batchSize = 64 << 10
	// maxAcks keeps an Acks frame within wire.MaxFrame. Only a neighbor that sends
	// without reading gets near it.
	maxAcks = 1 << 17
	// maxUrgent bounds the urgent copies that wait, since their origins' credit comes
	// back in time whether or not they have left.
	maxUrgent = 8 * wire.MaxInFlight
	// ackDelay is the longest that an answer waits for a frame to ride along with.
	ackDelay = 20 * time.Millisecond
)

// Outcome is the answer to a copy.
type Outcome int

// Outcomes, weakest first. Of several, the strongest stands.
const (
	Done Outcome = iota
	Broken
	Delivered
)

// outbox holds what waits for the writer. The fields leave in the order given.
type outbox struct {
	first     *wire.Frame    // the end of the handshake
	entries   []*wire.Signed // of the consortium's ledger
	farewells map[peer.ID]*wire.Frame
	// news goes before any copy, so that a neighbor knows an origin before its
	// first envelope. A newer announcement takes the place of an older one.
	news      []*wire.Frame
	newsIndex map[peer.ID]int
	digest    *wire.Digest
	heartbeat *wire.Heartbeat
	acks      *wire.Acks
	urgent    []*wire.Frame
	ordinary  []*wire.Frame

	urgentBytes int
}

func (o *outbox) take(frames []*wire.Frame) []*wire.Frame {
	if o.first != nil {
		frames = append(frames, o.first)
	}
	if o.entries != nil {
		frames = append(frames, &wire.Frame{Kind: &wire.Frame_Ledger{Ledger: &wire.Ledger{Entries: o.entries}}})
	}
	frames = slices.AppendSeq(frames, maps.Values(o.farewells))
	frames = append(frames, slices.DeleteFunc(o.news, func(f *wire.Frame) bool { return f == nil })...)
	if o.digest != nil {
		frames = append(frames, &wire.Frame{Kind: &wire.Frame_Digest{Digest: o.digest}})
	}
	if o.heartbeat != nil {
		frames = append(frames, &wire.Frame{Kind: &wire.Frame_Heartbeat{Heartbeat: o.heartbeat}})
	}
	if o.acks != nil {
		frames = append(frames, &wire.Frame{Kind: &wire.Frame_Acks{Acks: o.acks}})
	}
	frames = append(frames, o.urgent...)
	n := 0
	for size := 0; n < len(o.ordinary) && size < batchSize; n++ {
		size += len(o.ordinary[n].GetCopy().GetEnvelope().GetBody())
	}
	frames = append(frames, o.ordinary[:n]...)
	clear(o.ordinary[:n])
	*o = outbox{ordinary: o.ordinary[n:]}
	return frames
}

func (l *Link) queue(add func(*outbox)) {
	l.mu.Lock()
	if l.reason == "" {
		add(&l.out)
	}
	l.mu.Unlock()
	l.wakeWriter()
}

// wakeWriter wakes the writer.
func (l *Link) wakeWriter() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// SendNews queues an announcement of origin.
func (l *Link) SendNews(origin peer.ID, news *wire.News) {
	l.queue(func(o *outbox) { o.addNews(origin, news) })
}

// HoldNews is SendNews for an announcement that may wait so long for others to
// ride along with it, or for a newer one to take its place.
func (l *Link) HoldNews(origin peer.ID, news *wire.News, wait time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.reason != "" {
		return
	}
	if len(l.out.news) == 0 {
		time.AfterFunc(wait, l.wakeWriter)
	}
	l.out.addNews(origin, news)
}

// SendFarewell is SendNews for a peer that leaves. It goes ahead of other news,
// which may tell of the links that it has left.
func (l *Link) SendFarewell(origin peer.ID, news *wire.News) {
	l.queue(func(o *outbox) {
		if o.farewells == nil {
			o.farewells = map[peer.ID]*wire.Frame{}
		}
		o.farewells[origin] = &wire.Frame{Kind: &wire.Frame_News{News: news}}
	})
}

// DropNews takes back an announcement of origin that has yet to leave.
func (l *Link) DropNews(origin peer.ID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i, ok := l.out.newsIndex[origin]; ok {
		l.out.news[i] = nil
	}
}

func (o *outbox) addNews(origin peer.ID, news *wire.News) {
	f := &wire.Frame{Kind: &wire.Frame_News{News: news}}
	if i, ok := o.newsIndex[origin]; ok {
		o.news[i] = f
		return
	}
	if o.newsIndex == nil {
		o.newsIndex = map[peer.ID]int{}
	}
	o.newsIndex[origin] = len(o.news)
	o.news = append(o.news, f)
}

// SendEntries queues entries of the consortium's ledger.
func (l *Link) SendEntries(entries []*wire.Signed) {
	l.queue(func(o *outbox) { o.entries = append(o.entries, entries...) })
}

// SendDigest asks for the announcements that are newer than those in d.
func (l *Link) SendDigest(d *wire.Digest) { l.queue(func(o *outbox) { o.digest = d }) }

// SendCopy queues a Copy frame, which several links may share.
func (l *Link) SendCopy(f *wire.Frame, urgent bool) {
	l.queue(func(o *outbox) {
		if urgent {
			o.urgent = append(o.urgent, f)
			if o.urgentBytes += len(f.GetCopy().GetEnvelope().GetBody()); o.urgentBytes > maxUrgent {
				l.endLocked("it has stopped reading", nil)
			}
		} else {
			o.ordinary = append(o.ordinary, f)
		}
	})
}

// Ack answers a copy. Unless its origin is in a hurry nothing waits for a good
// answer, so that rides along with the next frame, which halves the writes.
func (l *Link) Ack(id uint64, outcome Outcome, hurry bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.reason != "" {
		return
	}
	l.holding--
	acks, first := l.out.acks, l.out.acks == nil
	if first {
		acks = new(wire.Acks)
		l.out.acks = acks
	}
	switch outcome {
	case Done:
		acks.Done = append(acks.Done, id)
	case Broken:
		acks.Broken = append(acks.Broken, id)
	case Delivered:
		acks.Delivered = append(acks.Delivered, id)
	}
	switch {
	case countAcks(acks) >= maxAcks:
		l.endLocked("it has stopped reading", nil)
	case hurry || outcome == Broken:
		l.wakeWriter()
	case first && l.ackTimer == nil:
		l.ackTimer = time.AfterFunc(ackDelay, l.wakeWriter)
	case first:
		l.ackTimer.Reset(ackDelay)
	}
}

func countAcks(a *wire.Acks) int {
	return len(a.GetDone()) + len(a.GetBroken()) + len(a.GetDelivered())
}

// SendFirst queues the last frame of the handshake, before anything else is queued.
func (l *Link) SendFirst(f *wire.Frame) { l.queue(func(o *outbox) { o.first = f }) }
