package inspect

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/signing"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/egress"
	"github.com/p2pnode/p2pnode/internal/peerdir"
)

// Why a signature is missing. Package federation says what each means.
const (
	signerTooOld = "signer_too_old"
	notReceived  = "not_received"
	storedBefore = "stored_before"
	notStored    = "not_stored"
	faulty       = "fault"
)

// Round is a manifest, and what is stored beside it.
type Round struct {
	*round.Manifest
	Time time.Time
	// Unsigned says of each signer whose signature is missing or bad, why.
	Unsigned map[peer.ID]string
}

// evidence is what tells a signature that was removed from one that never came.
type evidence struct {
	// stored has, by a job's ID, how far the peer's record says that signatures were stored.
	// It is nil if there is no record.
	stored  map[string]int
	altered bool
}

// readPages reads the record first, so that a running peer's next save cannot pass for a removal.
func (j *Job) readPages(peerDir string) (e evidence, err error) {
	self, err := peerdir.ID(peerDir)
	if err != nil {
		return e, fmt.Errorf("cannot tell whose folder this is: %s", err.Error())
	}
	if record, err := egress.Read(peerDir, j.name); err == nil {
		e.stored = record.Signed
	} else if !errors.Is(err, fs.ErrNotExist) {
		return e, err
	}
	j.pages, err = signing.Read(j.dir, self)
	if e.altered = errors.Is(err, signing.ErrAltered); e.altered {
		j.fault("the file of signatures has been changed, so no round counts as signed: %v", err)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return e, err
	}
	return e, nil
}

func (j *Job) checkSignatures(e evidence) {
	pages := map[codec.Hash]*signing.Page{}
	for _, p := range j.pages {
		pages[p.ID] = p
	}
	var removed []int
	for i := range j.Rounds {
		r := &j.Rounds[i]
		signers := signing.Signers(r.Manifest)
		if p := pages[r.ID()]; p != nil && len(p.Signatures) == len(signers) {
			j.checkPage(r, p)
			continue
		}
		cause := notStored
		switch last, noted := e.stored[r.JobID]; {
		case e.altered:
			cause = faulty
		case noted && r.Round <= last, e.stored == nil && j.Signs && j.Trained:
			cause, removed = faulty, append(removed, r.Round)
		case !j.Signs:
			cause = storedBefore
		}
		for _, signer := range signers {
			r.lacks(signer, cause)
		}
	}
	if len(removed) > 0 {
		j.fault("the signatures of %s have been removed", span(removed[0], removed[len(removed)-1]))
	}
	if n := len(j.Rounds); n > 0 && j.Rounds[n-1].ID() == j.Head {
		if head := j.Rounds[n-1]; e.stored[head.JobID] > head.Round {
			j.fault("the folder has lost %s, which the record says that it held", span(head.Round+1, e.stored[head.JobID]))
		}
	}
}

func (j *Job) checkPage(r *Round, p *signing.Page) {
	if p.Time != 0 {
		r.Time = time.UnixMilli(p.Time)
	}
	for place, signer := range signing.Signers(r.Manifest) {
		switch signature := p.Signatures[place]; {
		case len(signature) > 0 && signing.Valid(signer, r.ID(), signature):
		case len(signature) > 0:
			j.fault("round %d has a signature in the name of %s that is not valid", r.Round, signer)
			r.lacks(signer, faulty)
		case slices.Contains(p.Unable, place):
			r.lacks(signer, signerTooOld)
		case p.Time == 0:
			r.lacks(signer, storedBefore)
		default:
			r.lacks(signer, notReceived)
		}
	}
}

func (r *Round) lacks(signer peer.ID, cause string) {
	if r.Unsigned == nil {
		r.Unsigned = map[peer.ID]string{}
	}
	r.Unsigned[signer] = cause
}
