// Package signing has the contributors of each round sign its manifest, and collects their
// signatures beside it. No round waits for that: a manifest is signed once it is committed,
// and peers swap what they lack in the background, and a last time as they stop.
//
// A signature says that its peer took the manifest into its history. Since a manifest names
// the one before by its hash, it speaks for the rounds before too.
package signing

import (
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/tunnel"
)

const (
	ofManifest    = "manifest 1"
	signatureSize = 64
	// A message has at most so many of each. Checking that many signatures takes 50 ms.
	maxGiven, maxWanted = 1024, 4096
)

// Signers lists who is to sign a manifest: its contributors, or for a job's start its roster.
func Signers(m *round.Manifest) []peer.ID {
	if m.Round == 0 {
		return m.Trainers()
	}
	signers := make([]peer.ID, len(m.Contributors))
	for i, c := range m.Contributors {
		signers[i] = c.Peer
	}
	return signers
}

// Valid reports whether a signature is that peer's, of that manifest.
func Valid(signer peer.ID, manifest codec.Hash, signature []byte) bool {
	return tunnel.Verify(signer, ofManifest, manifest[:], signature)
}

// Page is what a peer holds beside one manifest.
type Page struct {
	ID    codec.Hash `cbor:"1,keyasint"`
	Round int        `cbor:"2,keyasint"`
	// Time is when this peer got the round, in milliseconds since 1970. It is 0 if the round
	// was stored before there was a page for it.
	Time int64 `cbor:"3,keyasint,omitempty"`
	// Signatures has one for each of Signers, which is empty until it has come.
	Signatures [][]byte `cbor:"4,keyasint"`
	// Unable has the places of the signers whose release was seen not to sign.
	Unable []int `cbor:"5,keyasint,omitempty"`

	signers []peer.ID
}

// Message is a request or its reply.
type Message struct {
	Version int     `cbor:"1,keyasint"`
	Job     string  `cbor:"2,keyasint"`
	Wants   []want  `cbor:"3,keyasint,omitempty"`
	Gives   []given `cbor:"4,keyasint,omitempty"`
	// Last says that the sender is leaving, and may hold the only copies of others' signatures.
	Last bool `cbor:"5,keyasint,omitempty"`
}

// want asks for some of a manifest's signatures, by their places.
type want struct {
	ID     codec.Hash `cbor:"1,keyasint"`
	Places []int      `cbor:"2,keyasint"`
}

type given struct {
	ID        codec.Hash `cbor:"1,keyasint"`
	Place     int        `cbor:"2,keyasint"`
	Signature []byte     `cbor:"3,keyasint"`
}

// commit says when the history got to a round.
type commit struct {
	round int
	at    time.Time
}

// book has a page for each round of a history. It is safe for concurrent use.
type book struct {
	self     peer.ID
	identity *tunnel.Identity

	// news has a lock of its own, so that the job's owner never waits for a signature.
	news struct {
		sync.Mutex
		history round.History
		commits []commit
	}

	mu    sync.Mutex
	jobID string
	pages []*Page
	byID  map[codec.Hash]*Page
	// unsaved says that the pages differ from the file.
	unsaved bool
}

// follow takes the history as it is now. A zero time says that it is not new.
func (b *book) follow(history round.History, at time.Time) {
	b.news.Lock()
	defer b.news.Unlock()
	head := history.Head().Ref().Round
	commits := b.news.commits[max(0, len(b.news.commits)-round.MaxHistory):]
	for len(commits) > 0 && commits[len(commits)-1].round >= head {
		commits = commits[:len(commits)-1] // those of a history that has lost
	}
	b.news.history, b.news.commits = history, append(commits, commit{head, at})
}

// lock also signs the rounds that have come since it was last called.
func (b *book) lock() (unlock func()) {
	b.mu.Lock()
	b.news.Lock()
	history, commits := b.news.history, b.news.commits
	b.news.history, b.news.commits = nil, nil
	b.news.Unlock()
	if history == nil {
		return b.mu.Unlock
	}
	pages, byID := make([]*Page, len(history)), make(map[codec.Hash]*Page, len(history))
	for i, m := range history {
		for commits[0].round < m.Round {
			commits = commits[1:]
		}
		p := b.byID[m.ID()]
		if p == nil {
			p = &Page{ID: m.ID(), Round: m.Round}
			if at := commits[0].at; !at.IsZero() {
				p.Time = at.UnixMilli()
			}
		}
		if p.signers == nil {
			b.open(p, m)
		}
		pages[i], byID[p.ID] = p, p
	}
	b.jobID, b.pages, b.byID = history.Head().JobID, pages, byID
	return b.mu.Unlock
}

func (b *book) open(p *Page, m *round.Manifest) {
	if p.signers = Signers(m); len(p.Signatures) != len(p.signers) {
		p.Signatures, b.unsaved = make([][]byte, len(p.signers)), true
	}
	if at := slices.Index(p.signers, b.self); at >= 0 && len(p.Signatures[at]) == 0 {
		p.Signatures[at], b.unsaved = b.identity.Sign(ofManifest, p.ID[:]), true
	}
}

// missing gives visit each signature that the book lacks, the newest first.
func (b *book) missing(visit func(p *Page, place int)) {
	for _, p := range slices.Backward(b.pages) {
		for place, signature := range p.Signatures {
			if len(signature) == 0 {
				visit(p, place)
			}
		}
	}
}

// wants lists the missing signatures of the peers that from holds for.
func (b *book) wants(from func(signer peer.ID) bool) (wants []want) {
	defer b.lock()()
	n := 0
	b.missing(func(p *Page, place int) {
		if n == maxWanted || !from(p.signers[place]) {
			return
		}
		if n++; len(wants) == 0 || wants[len(wants)-1].ID != p.ID {
			wants = append(wants, want{ID: p.ID})
		}
		last := &wants[len(wants)-1]
		last.Places = append(last.Places, place)
	})
	return wants
}

// gives returns those of the wanted signatures that the book has.
func (b *book) gives(wants []want) (gives []given) {
	defer b.lock()()
	for _, w := range wants {
		p := b.byID[w.ID]
		for _, place := range w.Places {
			if p != nil && place >= 0 && place < len(p.Signatures) && len(p.Signatures[place]) > 0 && len(gives) < maxGiven {
				gives = append(gives, given{w.ID, place, p.Signatures[place]})
			}
		}
	}
	return gives
}

// take adds signatures, and counts those that were new. It checks only those that from
// passes on for others: a peer that spoils its own is named by the audit.
func (b *book) take(from peer.ID, gives []given) (n int) {
	defer b.lock()()
	for _, g := range gives[:min(len(gives), maxGiven)] {
		p := b.byID[g.ID]
		if p == nil || g.Place < 0 || g.Place >= len(p.Signatures) || len(p.Signatures[g.Place]) > 0 {
			continue
		}
		if signer := p.signers[g.Place]; len(g.Signature) != signatureSize || signer != from && !Valid(signer, g.ID, g.Signature) {
			break
		}
		p.Signatures[g.Place], b.unsaved, n = g.Signature, true, n+1
	}
	return n
}

// awaited lists the peers whose signatures are missing and may yet come. signs says of
// each peer that has been seen whether its release does.
func (b *book) awaited(signs map[peer.ID]bool) (awaited []peer.ID) {
	defer b.lock()()
	seen := map[peer.ID]bool{}
	b.missing(func(p *Page, place int) {
		signer := p.signers[place]
		switch able, known := signs[signer]; {
		case able && !seen[signer]:
			seen[signer], awaited = true, append(awaited, signer)
		case known && !able && !slices.Contains(p.Unable, place):
			p.Unable, b.unsaved = append(p.Unable, place), true
		}
	})
	return awaited
}

// times gives, by round, when this peer got it.
func (b *book) times() map[int]time.Time {
	defer b.lock()()
	if len(b.pages) == 0 {
		return nil
	}
	times := make(map[int]time.Time, len(b.pages))
	for _, p := range b.pages {
		if p.Time != 0 {
			times[p.Round] = time.UnixMilli(p.Time)
		}
	}
	return times
}
