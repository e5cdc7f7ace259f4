package sealed

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/secure"
)

// Opener is one holder's side of opening a sum that is chosen. It gives its shares to a
// collector, and gets the seeds back. Any holder collects for those that ask it.
// It is not safe for concurrent use.
type Opener struct {
	*Vector
	party     *secure.Party
	random    io.Reader
	envelopes []byte
	me        int
	// shares has those of each holder that waits for the seeds, this one included.
	shares map[int][]byte
	seeds  []byte
}

// Opener reads this holder's shares from a sealed sum. The caller must know that the sum
// is chosen: no other's shares may ever be given out.
func (v *Vector) Opener(party *secure.Party, sum []byte, random io.Reader) (*Opener, error) {
	o := &Opener{Vector: v, party: party, random: random, envelopes: bytes.Clone(v.Envelopes(sum)), me: slices.Index(v.attempt.Holders, party.Public)}
	shares, err := v.attempt.Shares(party, o.envelopes)
	o.shares = map[int][]byte{o.me: shares}
	return o, err
}

// Of is the ID of the sealed manifest.
func (o *Opener) Of() round.Hash { return o.manifest.ID() }

// Seeds is nil until they are known.
func (o *Opener) Seeds() []byte { return o.seeds }

func (o *Opener) context(seeds bool) []byte {
	id := o.Of()
	if seeds {
		return append(id[:], "seeds"...)
	}
	return append(id[:], "shares"...)
}

func (o *Opener) letter(holder int, content []byte, seeds bool) (round.Envelope, error) {
	box, err := o.party.Box(o.attempt.Holders[holder], o.context(seeds), content, o.random)
	return round.Envelope{
		To:      o.manifest.Sealing.Holders[holder].Peer,
		Message: round.Message{Job: o.manifest.Job, Opening: &round.Opening{Of: o.Of(), Seeds: seeds, Box: box}},
	}, err
}

// Ask returns the message that gives this holder's shares to another.
func (o *Opener) Ask(collector peer.ID) (round.Envelope, error) {
	holder, _ := o.manifest.Sealing.Holder(collector)
	return o.letter(holder, o.shares[o.me], false)
}

// Take takes a message about this sum, and returns the answers that are now due.
func (o *Opener) Take(from peer.ID, msg *round.Opening) (answers []round.Envelope, _ error) {
	holder, holds := o.manifest.Sealing.Holder(from)
	if !holds || holder == o.me {
		return nil, errors.New("it holds no share of the sum")
	}
	content, err := o.party.Unbox(o.attempt.Holders[holder], o.context(msg.Seeds), msg.Box)
	if err != nil {
		return nil, err
	}
	if !msg.Seeds {
		o.shares[holder], content = content, nil
	}
	if o.seeds == nil && content == nil && len(o.shares) >= o.attempt.Threshold() {
		if content, err = o.attempt.Combine(o.shares); err != nil {
			return nil, err
		}
	}
	if o.seeds == nil && content != nil {
		if _, err := o.attempt.Unseal(content, o.envelopes); err != nil {
			return nil, err
		}
		o.seeds = content
	}
	for _, waiting := range slices.Sorted(maps.Keys(o.shares)) {
		if o.seeds == nil || waiting == o.me {
			continue
		}
		answer, err := o.letter(waiting, o.seeds, true)
		if err != nil {
			return nil, err
		}
		answers = append(answers, answer)
		delete(o.shares, waiting)
	}
	return answers, nil
}
