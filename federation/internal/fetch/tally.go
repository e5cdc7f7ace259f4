package fetch

import "github.com/p2pnode/p2pnode/internal/egress"

// tally parts the bytes that a session writes by what they hold, for the job's record.
type tally struct {
	record *egress.Record
	stream *patient
	round  int
	// item says whom they are for, and how they are protected.
	item  egress.Item
	noted int64
}

// as runs write, and notes all that it writes as one item.
func (t *tally) as(what egress.What, write func() error) error {
	item, before := t.item, t.stream.written
	item.What = what
	end := t.record.Begin(t.round, item)
	err := write()
	item.Bytes = t.stream.written - before
	t.noted += item.Bytes
	end(item)
	return err
}

// close notes the rest, which is a tunnel's handshake or a refusal.
func (t *tally) close() { t.record.Control(int(t.stream.written - t.noted)) }
