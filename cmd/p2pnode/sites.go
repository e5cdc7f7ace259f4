package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/consortium"
	"github.com/p2pnode/p2pnode/internal/peerdir"
	"github.com/p2pnode/p2pnode/internal/study"
)

// siteList is what the verb prints. Only Sites and Fingerprint come from a study file.
type siteList struct {
	Sites       map[string]peer.ID   `json:"sites"`
	Fingerprint string               `json:"fingerprint,omitempty"`
	Founder     peer.ID              `json:"founder,omitempty"`
	Hubs        map[string]peer.ID   `json:"hubs,omitempty"`
	Invited     map[string]time.Time `json:"invited,omitempty"`
	Revoked     map[string]string    `json:"revoked,omitempty"` // names, by ID
}

func newSitesCommand() *cobra.Command {
	return newVerb(&cobra.Command{
		Use:   "sites [STUDY]",
		Short: "Print the invited sites for a study file, or a study file's, with a fingerprint",
		Long: `Print the sites that have used their invitations, as the "sites" of a study file.
The peer need not be running.

Given a study file, print the sites that it lists, and say which is this folder's.
Two people who read each other the same fingerprint have the same list.`,
		Example: "  p2pnode sites\n  p2pnode sites heart.yaml",
		Args: func(cmd *cobra.Command, args []string) error {
			return needs()(cmd, args[min(1, len(args)):])
		},
	}, func(ctx context.Context, v *verb, args []string) error {
		dir, err := peerFolder(ctx, v.dir)
		var list siteList
		switch {
		case len(args) > 0: // which needs no folder
			list, err = sitesOfStudy(args[0], dir)
		case err == nil:
			list, err = sitesOfFolder(dir)
		}
		if err != nil {
			return err
		}
		if len(list.Sites) > 0 {
			list.Fingerprint = study.Fingerprint(list.Sites)
		}
		if v.json {
			return printJSON(v.out, list)
		}
		_, err = fmt.Fprint(v.out, list.yaml())
		return err
	})
}

// peerFolder returns dir, or else the folder of the only running peer, or else the first slot.
func peerFolder(ctx context.Context, dir string) (string, error) {
	if dir != "" {
		return dir, nil
	}
	c, err := findPeer(ctx, "")
	if errors.Is(err, api.ErrNotRunning) {
		return slot(1)
	} else if err != nil {
		return "", err
	}
	defer c.Close()
	return c.Identity().Dir, nil
}

func sitesOfStudy(path, dir string) (siteList, error) {
	s, err := study.Read(path)
	if err != nil {
		return siteList{}, err
	} else if s.Sites == nil {
		return siteList{}, fmt.Errorf("%s lists no sites by name and ID; \"p2pnode sites\" at the hub prints that section", path)
	}
	if own, err := peerdir.ID(dir); err == nil {
		verdict := "is not listed"
		for name, id := range s.Sites {
			if id == own {
				verdict = "is listed as " + name
			}
		}
		note("the peer in %s %s", shellWord(dir), verdict)
	}
	return siteList{Sites: s.Sites}, nil
}

func sitesOfFolder(dir string) (siteList, error) {
	v, err := consortium.Read(dir)
	if err != nil {
		return siteList{}, err
	} else if v.Founder == "" {
		return siteList{}, fmt.Errorf("the peer in %s has neither invited nor been invited; give the hub's --dir, or name a study file", shellWord(dir))
	}
	list := siteList{Sites: map[string]peer.ID{}, Founder: v.Founder, Hubs: map[string]peer.ID{}, Invited: map[string]time.Time{}}
	for _, s := range v.Admitted() {
		into := list.Sites
		if s.MayInvite {
			into = list.Hubs
		}
		if other, taken := into[s.Name]; taken {
			return list, fmt.Errorf("two hubs have each admitted a site called %q: %s and %s; revoke one by its ID", s.Name, other, s.ID)
		}
		into[s.Name] = s.ID
	}
	for _, p := range v.Pending {
		list.Invited[p.Name] = p.Expires
	}
	list.Revoked = map[string]string{}
	for _, s := range v.Sites {
		if v.Out(s.ID) != nil {
			list.Revoked[s.ID.String()] = s.Name
		}
	}
	return list, nil
}

// yaml has all but the sites as comments.
func (l siteList) yaml() string {
	var b strings.Builder
	if len(l.Sites) == 0 {
		b.WriteString("# No site has used an invitation yet.\n")
	} else {
		fmt.Fprintf(&b, "sites:  # fingerprint %s\n", l.Fingerprint)
	}
	for _, name := range slices.Sorted(maps.Keys(l.Sites)) {
		key, _ := yaml.Marshal(name) // which quotes one such as "null"
		fmt.Fprintf(&b, "  %s: %s\n", strings.TrimSpace(string(key)), l.Sites[name])
	}
	if l.Founder != "" {
		fmt.Fprintf(&b, "  # the first hub: %s\n", l.Founder)
	}
	for _, name := range slices.Sorted(maps.Keys(l.Hubs)) {
		fmt.Fprintf(&b, "  # a hub, %s: %s\n", name, l.Hubs[name])
	}
	for _, name := range slices.Sorted(maps.Keys(l.Invited)) {
		state := "has yet to use its invitation, which is good until"
		if time.Now().After(l.Invited[name]) {
			state = "has not used its invitation, which expired on"
		}
		fmt.Fprintf(&b, "  # %s %s %s\n", name, state, l.Invited[name].Local().Format(minuteFormat))
	}
	for _, id := range slices.Sorted(maps.Keys(l.Revoked)) {
		fmt.Fprintf(&b, "  # revoked, %s: %s\n", l.Revoked[id], id)
	}
	return b.String()
}
