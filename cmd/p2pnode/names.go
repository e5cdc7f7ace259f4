package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"regexp"
	"slices"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/admission"
	"github.com/p2pnode/p2pnode/internal/consortium"
	"github.com/p2pnode/p2pnode/internal/names"
	"github.com/p2pnode/p2pnode/internal/peerdir"
	"github.com/p2pnode/p2pnode/internal/study"
	"github.com/p2pnode/p2pnode/node"
)

// takeStudy gives the peer the names that a study file lists, if there is one. A site
// runs in the folder that "p2pnode id" reads, and f.node.Name is then its listed name.
func (f *peerFlags) takeStudy(s *study.Study, trains bool) (err error) {
	if s != nil && s.Budget > 0 && trains && f.node.Dir == "" {
		// The next free slot would have a ledger of its own, and so the whole budget again.
		if f.node.Dir, err = slot(1); err != nil {
			return err
		}
	}
	if s == nil {
		return nil
	} else if s.Sites == nil {
		f.node.Name = cmp.Or(f.node.Name, f.invitedName())
		return nil
	}
	owner, reserved := s.Sites[f.node.Name]
	if f.sites = s.Sites; !trains && !reserved && f.node.Dir == "" {
		return nil
	} else if f.node.Dir == "" {
		if f.node.Dir, err = slot(1); err != nil {
			return err
		}
	}
	id, err := peerdir.ID(f.node.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for name, listed := range s.Sites {
		if listed != id {
			continue
		}
		if f.node.Name != "" && f.node.Name != name {
			return usagef("--name is %q, but the study file lists the peer in %s as %q; give the --dir of the right site, or leave --name out", f.node.Name, shellWord(f.node.Dir), name)
		}
		f.node.Name = name
	}
	if reserved && owner != id {
		return usagef("the study file gives the name %q to %s, which is not the peer in %s; give that site's --dir, or another --name", f.node.Name, owner, shellWord(f.node.Dir))
	}
	return nil
}

// invitedName is the name that the peer will have by its invitation, if any. What cannot be
// read is left to the node, which says why.
func (f *peerFlags) invitedName() string {
	if f.node.Invite != "" {
		if inv, err := admission.ReadInvitation(f.node.Invite); err == nil {
			return inv.Name
		}
		return ""
	}
	dir := f.node.Dir
	if dir == "" && len(f.node.Bootstrap) == 0 {
		dir, _ = slot(1)
	}
	ledger, err := consortium.Read(dir)
	if dir == "" || err != nil {
		return ""
	}
	self, _ := peerdir.ID(dir)
	site, _ := ledger.Site(self)
	return site.Name
}

// logNames holds the names for the log, which cannot ask the node: that may be
// holding its lock as it logs.
type logNames struct{ atomic.Pointer[names.Shown] }

func (l *logNames) get() names.Shown {
	if shown := l.Load(); shown != nil {
		return *shown
	}
	return nil
}

// follow keeps l up to date until ctx ends, and logs each name as it is first heard.
func (l *logNames) follow(ctx context.Context, n *node.Node) {
	for {
		changed, before, shown := n.Changed(), l.get(), names.Shown(n.Names())
		l.Store(&shown)
		for id, name := range shown {
			if _, known := before[id]; !known && id != n.ID() {
				n.Logger().Info().Stringer("id", id).Str("name", name).Msg("a peer has given its name")
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// peerField matches a log entry's fields that hold an ID.
var peerField = regexp.MustCompile(`"(\w+)":"(12D3Koo\w{45})"`)

// nameWriter takes zerolog's entries, and names the peers in them. For programs, a field
// keeps its ID, and the name goes beside it.
type nameWriter struct {
	out         io.Writer
	names       *logNames
	forPrograms bool
}

func (w nameWriter) Write(entry []byte) (int, error) {
	shown := w.names.get()
	if len(shown) == 0 || !bytes.Contains(entry, []byte("12D3Koo")) {
		return w.out.Write(entry)
	}
	_, err := w.out.Write(peerField.ReplaceAllFunc(rewordSentences(entry, shown.In), func(field []byte) []byte {
		parts := peerField.FindSubmatch(field)
		key := string(parts[1])
		id, _ := peer.Decode(string(parts[2]))
		name, _ := json.Marshal(shown[id]) // any string can be encoded
		switch {
		case shown[id] == "" || key == "id":
			return field
		case w.forPrograms:
			return slices.Concat(field, []byte(`,"`+key+`_name":`), name)
		}
		return slices.Concat([]byte(`"`+key+`":`), name)
	}))
	return len(entry), err
}
