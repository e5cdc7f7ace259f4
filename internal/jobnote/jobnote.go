// Package jobnote lets the program that trains a job say what the federation cannot know
// of it: its privacy budget, and how far work has come that has no rounds.
//
// A note is part of the job's status, which every member may ask for. It must hold nothing
// that comes from a site's rows.
package jobnote

import (
	"io"
	"sync"
)

// Note is what a trainer says of its job.
type Note struct {
	// Epsilon and Delta are the whole job's budget. To set them is to say that all the
	// numbers which this site gives to the job's rounds and sums are noised.
	Epsilon, Delta float64
	// Step names the work under way, of which Done of Total parts are behind.
	Step        string
	Done, Total int
	// Finished says that a job without a last round has done all its work.
	Finished bool
}

// Node is the part of a node that keeps its notes.
type Node interface {
	Attach(key string, open func() (io.Closer, error)) (io.Closer, error)
}

type notes struct{ sync.Map }

func (*notes) Close() error { return nil }

func of(n Node) *notes {
	kept, err := n.Attach("p2pnode/notes", func() (io.Closer, error) { return &notes{}, nil })
	if err != nil {
		return &notes{} // the node has closed
	}
	return kept.(*notes)
}

// Set replaces a job's note. It sends nothing, and may come before the job is joined. The
// zero Note removes it.
func Set(n Node, job string, note Note) {
	if note == (Note{}) {
		of(n).Delete(job)
	} else {
		of(n).Store(job, note)
	}
}

// Get returns a job's note, or the zero Note.
func Get(n Node, job string) Note {
	kept, _ := of(n).Load(job)
	note, _ := kept.(Note)
	return note
}
