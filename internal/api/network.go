package api

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/p2pnode/p2pnode/internal/names"
	"github.com/p2pnode/p2pnode/node"
)

const (
	connectTimeout = 30 * time.Second
	minIDSuffix    = 4
)

// Identity says which peer s serves, and where.
func (s *Server) Identity() Identity {
	return Identity{ID: s.node.ID(), Name: s.node.Names()[s.node.ID()], Addrs: texts(s.node.Addrs()), Dir: s.dir, API: s.endpoint.URL, Version: s.version}
}

func (s *Server) getPeer(w http.ResponseWriter, _ *http.Request) error {
	return writeJSON(w, s.Identity())
}

func (s *Server) getStatus(w http.ResponseWriter, _ *http.Request) error {
	stats := s.node.Stats()
	status := Status{
		Identity:      s.Identity(),
		Neighbors:     []peer.ID{},
		Links:         s.node.Links(),
		Commands:      stats.Commands,
		Jobs:          s.jobs(),
		BytesSent:     stats.BytesSent,
		BytesReceived: stats.BytesReceived,
	}
	for _, l := range status.Links {
		status.Neighbors = append(status.Neighbors, l.Peer)
	}
	for _, m := range s.node.Members() {
		status.Members = append(status.Members, m.ID)
		if m.ID == status.ID {
			status.Role = m.Role
		}
	}
	return writeJSON(w, status)
}

func (s *Server) getMembers(w http.ResponseWriter, _ *http.Request) error {
	links := map[peer.ID]*node.Link{}
	for _, l := range s.node.Links() {
		links[l.Peer] = &l
	}
	var members []Member
	all, shown := s.node.Members(), s.node.Names()
	for _, m := range all {
		members = append(members, Member{
			ID:        m.ID,
			Name:      shown[m.ID],
			Self:      m.ID == s.node.ID(),
			Neighbor:  links[m.ID] != nil,
			Link:      links[m.ID],
			Role:      m.Role,
			Addrs:     texts(m.Addrs),
			Neighbors: list(m.Neighbors),
			Commands:  list(m.Commands),
		})
	}
	return writeJSON(w, members)
}

func (s *Server) getNames(w http.ResponseWriter, _ *http.Request) error {
	return writeJSON(w, names.Shown(s.hub.Names()))
}

func (s *Server) connect(w http.ResponseWriter, r *http.Request) error {
	var req connectRequest
	if err := readJSON(w, r, &req); err != nil {
		return err
	}
	addr, err := multiaddr.NewMultiaddr(req.Addr)
	_, id := peer.SplitAddr(addr)
	if err != nil || id == "" {
		return badRequest("%q is not a peer's address; use the one that it prints, like /ip4/127.0.0.1/tcp/4001/p2p/12D3Koo...", req.Addr)
	}
	ctx, cancel := context.WithTimeout(r.Context(), connectTimeout)
	defer cancel()
	if err := s.node.Connect(ctx, addr); err != nil {
		if asError(err).Code == codeFailed && r.Context().Err() == nil {
			err = errorf(http.StatusBadGateway, "unreachable", "%v", err)
		}
		return err
	}
	return writeJSON(w, peerRef{id.String()})
}

func (s *Server) disconnect(w http.ResponseWriter, r *http.Request) error {
	var req peerRef
	if err := readJSON(w, r, &req); err != nil {
		return err
	}
	id, err := s.resolve(req.Peer)
	if err != nil {
		return err
	}
	if err := s.node.Disconnect(r.Context(), id); err != nil {
		return err
	}
	return writeJSON(w, peerRef{id.String()})
}

// resolve takes a peer's ID, its address, its name as it is shown, or the end of one
// member's ID. All IDs start alike, so it is the end that tells them apart.
func (s *Server) resolve(text string) (peer.ID, error) {
	if _, after, ok := strings.Cut(text, "/p2p/"); ok {
		text = after
	}
	if id, err := peer.Decode(text); err == nil {
		return id, nil
	}
	var found []peer.ID
	shown := s.node.Names()
	for _, m := range s.node.Members() {
		if text != "" && shown[m.ID] == text || len(text) >= minIDSuffix && strings.HasSuffix(m.ID.String(), text) {
			found = append(found, m.ID)
		}
	}
	if len(found) != 1 {
		return "", errorf(http.StatusNotFound, "unknown_peer", "%q is neither a peer ID, nor the name or the last %d or more characters of exactly one member's; `p2pnode peers` lists them", text, minIDSuffix)
	}
	return found[0], nil
}

func texts[T fmt.Stringer](values []T) []string {
	out := make([]string, len(values))
	for i, v := range values {
		out[i] = v.String()
	}
	return out
}
