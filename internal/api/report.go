package api

import "github.com/p2pnode/p2pnode/federation"

// Report describes the model that it comes with. Fields that do not apply to
// the request are nil.
type Report struct {
	Manifest federation.Manifest `json:"manifest"`
	*Outcome
	*Place
	// File, if the reply has no model, names that within the peer's folder.
	File string `json:"file,omitempty"`

	receipt string // for Client.Confirm
}

// Outcome is how a round went on the local peer.
type Outcome struct {
	Included      bool    `json:"included"`
	Stale         bool    `json:"stale"`
	Forked        bool    `json:"forked"`
	BytesSent     int64   `json:"bytes_sent"`
	BytesReceived int64   `json:"bytes_received"`
	Seconds       float64 `json:"seconds"`
}

func outcomeOf(r federation.Result) *Outcome {
	return &Outcome{
		Included:      r.Included,
		Stale:         r.Stale,
		Forked:        r.Forked,
		BytesSent:     r.Sent,
		BytesReceived: r.Received,
		Seconds:       r.Elapsed.Seconds(),
	}
}

// Place is where a session's trainer stands in its job.
type Place struct {
	Rank     int  `json:"rank"`
	Size     int  `json:"size"`
	Scaled   bool `json:"scaled"`
	Resumed  bool `json:"resumed"`
	Finished bool `json:"finished"`
}
