package fetch

import (
	"context"
	"errors"
	"time"

	"github.com/p2pnode/p2pnode/federation/internal/store"
)

// errOutrun ends a session whose blob comes much faster another way.
var errOutrun = errors.New("a peer that passes the model on is much slower than one that has it")

// watchPace keeps one slow peer from setting the pace for all that a model reaches through it.
// If a blob will take long, it tries once whether the rival is twice as fast, and if so ends
// the session. Whoever has a slow link itself finds no such thing, and stays.
func (s *session) watchPace(ctx context.Context, b store.Blob, size int64, written func() int64) {
	sample := s.idle / 4
	pause := func() bool {
		select {
		case <-time.After(sample):
			return true
		case <-ctx.Done():
			return false
		}
	}
	if !pause() { // while the connections gather speed
		return
	}
	before := written()
	if !pause() {
		return
	}
	came := max(written()-before, 1)
	if (size-written())/came < longWait {
		return
	}
	pieces := min(2*came/piece+1, (size+piece-1)/piece)
	trial, cancel := context.WithTimeout(ctx, time.Duration(min(float64(pieces*piece)/float64(2*came), longWait)*float64(sample)))
	defer cancel()
	err := s.rival(trial, func(r *session) (err error) {
		buf := make([]byte, piece)
		for i := int64(0); i < pieces && err == nil; i++ {
			_, _, err = r.readPiece(b, i*piece, size, buf)
		}
		return err
	})
	if err == nil && ctx.Err() == nil {
		s.cancel(errOutrun)
	}
}

// longWait is, in samples of the pace, what is worth such a trial.
const longWait = 12
