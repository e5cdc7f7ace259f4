package sums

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
	// Over says that the site has gone on to a later sum, and dropped Accepted.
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
	if r.Given = &this; r.Votes.Accepted != nil && r.Votes.Key.before(this.Key) {
		r.Votes.Accepted, r.Votes.Over = nil, true // or each part would write it again
	}
	return true
}
