package engine

import (
	"errors"

	"github.com/p2pnode/p2pnode/federation/internal/fetch"
	"github.com/p2pnode/p2pnode/federation/internal/round"
)

// explainRival finds out how another founder's form differs, for this one to say while
// it waits. Sites that list different sites do not count the same founders, so it may
// be that none of them is ever outvoted.
func (e *Engine) explainRival() {
	t := e.trainer
	if t == nil || t.explaining || e.Host.Now() < t.nextExplain {
		return
	}
	rival := e.machine.UnexplainedRival()
	if rival == nil {
		return
	}
	t.explaining = true
	mine, there := t.Spec, onlyPeer(rival.Peer)
	e.download(download{ctx: e.ctx, holders: round.Peers{rival.Peer}, progress: &progress{},
		use: func(s fetch.Session) error {
			theirs, err := readSpec(s, rival.Founder.Spec)
			if err != nil {
				return err
			}
			return mine.Diff(theirs, "here", there)
		},
		done: func(err error) {
			t.explaining, t.nextExplain = false, e.Host.Now()+e.Timing.Beat
			if err == nil || errors.Is(err, ErrMismatch) {
				e.machine.ExplainRival(rival, err)
			}
		},
	})
}
