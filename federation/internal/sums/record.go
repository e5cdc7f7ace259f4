package sums

import "slices"

// Record is what a site of a secure job keeps on disk.
type Record struct {
	// Secret gives the site its key and its fingerprints. It is zero in a new record.
	Secret [32]byte `cbor:"2,keyasint"`
	// The record is whole for the rounds from From on in which the site's seat has the
	// term Seat. A site that has lost the job's folder joins in a new term.
	From int    `cbor:"3,keyasint,omitempty"`
	Seat uint64 `cbor:"4,keyasint,omitempty"`

	Given *given `cbor:"5,keyasint,omitempty"`
	Votes votes  `cbor:"6,keyasint,omitzero"`
	// Results has the latest final results of one round, for when all sites restart.
	Results []*result `cbor:"7,keyasint,omitempty"`
}

// given is the latest sum of every site to which this one has given a part.
type given struct {
	Key Key `cbor:"1,keyasint"`
	// Fingerprint is zero if it may have given more than one set of numbers.
	Fingerprint fingerprint `cbor:"2,keyasint"`
}

// votes is a Paxos acceptor's state, for the latest sum that it has voted on.
type votes struct {
	Key      Key    `cbor:"1,keyasint"`
	Promised ballot `cbor:"2,keyasint"`
	Accepted *vote  `cbor:"3,keyasint,omitempty"`
	// Over says that the sum has been opened, and Accepted dropped.
	Over bool `cbor:"4,keyasint,omitempty"`
}

func (r *Record) whole(c *Call) bool { return c.Seat != 0 && c.Seat == r.Seat && c.Round >= r.From }

// mayHaveVoted reports whether the site has left a sum behind, and its votes with it.
func (r *Record) mayHaveVoted(k Key) bool {
	v := r.Votes
	return v.Promised != ballot{} && !v.Key.before(k) && (v.Key != k || v.Over)
}

// mayHaveGivenOther reports whether the site may have given other numbers to a sum.
func (r *Record) mayHaveGivenOther(this given) bool {
	return r.Given != nil && !r.Given.Key.before(this.Key) && *r.Given != this
}

// give notes a part, and reports whether that has changed the record.
func (r *Record) give(this given, changed bool) bool {
	if changed {
		this.Fingerprint = fingerprint{}
	}
	if r.Given != nil && (this.Key.before(r.Given.Key) || *r.Given == this) {
		return false
	}
	r.Given = &this
	return true
}

// keep adds a final result, and reports whether that has changed the record.
func (r *Record) keep(opened *result) bool {
	size := opened.size()
	if size > maxRecorded || slices.ContainsFunc(r.Results, func(o *result) bool { return o.Key == opened.Key }) {
		return false
	}
	first := len(r.Results)
	for ; first > 0; first-- {
		older := r.Results[first-1]
		if size += older.size(); size > maxRecorded || older.Key.Round < opened.Key.Round {
			break
		}
	}
	r.Results = append(slices.Clone(r.Results[first:]), opened) // a save may be reading the old list
	if r.Votes.Key == opened.Key {
		r.Votes.Accepted, r.Votes.Over = nil, true
	}
	return true
}
