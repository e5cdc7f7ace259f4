// Package doctor finds out whether a site can join, and what is in the way. It changes
// nothing: it makes no link, uses up no invitation, and may run beside the site's peer.
package doctor

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"github.com/rs/zerolog"

	"github.com/p2pnode/p2pnode/internal/admission"
	"github.com/p2pnode/p2pnode/internal/consortium"
	"github.com/p2pnode/p2pnode/internal/disk"
	"github.com/p2pnode/p2pnode/internal/link"
	"github.com/p2pnode/p2pnode/internal/peerdir"
	"github.com/p2pnode/p2pnode/internal/transport"
)

const (
	// Below lowDisk, or beyond offClock, there is a warning.
	lowDisk  = 1e9
	offClock = time.Minute
)

// Config has those of a peer's settings that decide whether it gets in.
type Config struct {
	Dir, Invite, NetworkKey, Network string
	Bootstrap                        []string
}

// Result is how a check has come out.
type Result string

// The results. A way that is Blocked does no harm while another is open.
const (
	OK      Result = "ok"
	Warning Result = "warning"
	Blocked Result = "blocked"
	Failed  Result = "failed"
)

// Check is one finding.
type Check struct {
	// Name is "way", "hub", "clock", "version" or "disk".
	Name   string `json:"check"`
	Result Result `json:"result"`
	// Addr is that of a way.
	Addr   string `json:"addr,omitempty"`
	Detail string `json:"detail"`
	// Ask is what the IT department would have to do to open a way.
	Ask string `json:"ask,omitempty"`
}

// Report holds the checks. OK says that none has Failed.
type Report struct {
	OK     bool    `json:"ok"`
	Checks []Check `json:"checks"`
}

// Run tries every address of the invitation and of Bootstrap, or else those that the
// folder's peer was given in an earlier run. An error means that it could not start.
func Run(ctx context.Context, cfg Config) (Report, error) {
	hubs, err := transport.ParseBootstrap(cfg.Bootstrap)
	if err != nil {
		return Report{}, fmt.Errorf("`bootstrap`: %w", err)
	}
	var inv *consortium.Invitation
	if cfg.Invite != "" {
		if inv, err = admission.ReadInvitation(cfg.Invite); err != nil {
			return Report{}, err
		} else if inv.Altered {
			return Report{}, consortium.ErrAltered
		}
		hubs = append(hubs, inv.Inviter)
	}
	dir, err1 := peerdir.Peek(cfg.Dir)
	known, err2 := consortium.Read(cfg.Dir)
	policy, err3 := admission.Load(cfg.NetworkKey, "")
	if err := cmp.Or(err1, err2, err3); err != nil {
		return Report{}, err
	}
	ledger, err := consortium.Open(dir, known, inv, zerolog.Nop())
	if err != nil {
		return Report{}, err
	}
	host, err := transport.New(ctx, dir.Key)
	if err != nil {
		return Report{}, err
	}
	defer host.Close()
	policy.Join(host.ID(), ledger, false, false)
	if len(hubs) == 0 {
		hubs = namedPeers(dir)
	}

	checks := checkHubs(ctx, link.Config{Host: host, Policy: policy, Network: ledger.NetworkOr(cfg.Network)}, hubs)
	checks = append(checks, checkDisk(cfg.Dir))
	return Report{!slices.ContainsFunc(checks, func(c Check) bool { return c.Result == Failed }), checks}, ctx.Err()
}

func namedPeers(dir *peerdir.Dir) (named []peer.AddrInfo) {
	for _, p := range dir.Peers {
		hub := peer.AddrInfo{ID: p.ID}
		for _, text := range p.Addrs {
			if addr, err := multiaddr.NewMultiaddr(text); err == nil && transport.Direct(addr) {
				hub.Addrs = append(hub.Addrs, addr)
			}
		}
		if p.Named && len(hub.Addrs) > 0 {
			named = append(named, hub)
		}
	}
	return named
}

func checkClock(t link.Trial) Check {
	c := Check{Name: "clock", Result: OK}
	side := "behind"
	if t.Ahead < 0 {
		side = "ahead of"
	}
	switch off := t.Ahead.Abs().Round(time.Second); {
	case !t.HasClock:
		c.Result, c.Detail = Warning, "the hub does not tell its time"
	case off > offClock:
		c.Result = Warning
		c.Detail = fmt.Sprintf("%v %s the hub's. Peers link all the same, but times in logs and audits will not match; check the time and the time zone at both ends", off, side)
	case off == 0:
		c.Detail = "the same as the hub's"
	default:
		c.Detail = fmt.Sprintf("%v %s the hub's", off, side)
	}
	return c
}

func checkVersion(t link.Trial) Check {
	c, own := Check{Name: "version", Result: Warning}, link.Release()
	switch t.Release {
	case own:
		c.Result, c.Detail = OK, own+", as at the hub"
	case "":
		c.Detail = own + " here, and the first release at the hub, which carries plain jobs only; upgrade the hub"
	default:
		c.Detail = fmt.Sprintf("%s here, and %s at the hub. They link, and a job that needs the newer will say so", own, t.Release)
	}
	return c
}

// checkDisk writes to dir, or to where it would be made.
func checkDisk(dir string) Check {
	c, at := Check{Name: "disk", Result: Failed}, dir
	for _, err := os.Stat(at); errors.Is(err, fs.ErrNotExist) && at != filepath.Dir(at); _, err = os.Stat(at) {
		at = filepath.Dir(at)
	}
	probe := filepath.Join(at, ".doctor-"+rand.Text())
	if err := disk.WriteFile(probe, make([]byte, 64<<10), 0o600); err != nil {
		c.Detail = fmt.Sprintf("%v; mend that, or name another `dir`", disk.Explain(dir, cmp.Or(errors.Unwrap(err), err)))
		return c
	}
	_ = os.Remove(probe)
	free, err := disk.Free(at)
	c.Result, c.Detail = OK, dir+" can be written"
	if err == nil {
		c.Detail += fmt.Sprintf(", and has %.1f GB free", float64(free)/1e9)
	}
	if err == nil && free < lowDisk {
		c.Result, c.Detail = Warning, c.Detail+"; a job keeps several copies of its model there"
	}
	return c
}
