package api

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/p2pnode/p2pnode/internal/consortium"
	"github.com/p2pnode/p2pnode/node"
)

// InviteRequest asks for an invitation, as node.Invite does.
type InviteRequest struct {
	Name      string   `json:"name"`
	Expires   Duration `json:"expires,omitempty"`
	MayInvite bool     `json:"may_invite,omitempty"`
}

// Invitation is one that has been made. Its Line is a secret.
type Invitation struct {
	Name    string    `json:"name"`
	Line    string    `json:"invitation"`
	Expires time.Time `json:"expires"`
	Addrs   []string  `json:"addrs"`
}

type revokeRequest struct {
	Site string `json:"site"`
}

// Revoked names all that a revocation has put out.
type Revoked struct {
	Names []string `json:"revoked"`
}

func (s *Server) invite(w http.ResponseWriter, r *http.Request) error {
	var req InviteRequest
	if err := readJSON(w, r, &req); err != nil {
		return err
	}
	line, err := s.node.Invite(req.Name, node.InviteOptions{Expires: time.Duration(req.Expires), MayInvite: req.MayInvite})
	if err != nil {
		return declined(err)
	}
	inv, err := consortium.Parse(line)
	if err != nil {
		return err
	}
	return writeJSON(w, Invitation{inv.Name, line, inv.Expires, texts(inv.Inviter.Addrs)})
}

func (s *Server) revoke(w http.ResponseWriter, r *http.Request) error {
	var req revokeRequest
	if err := readJSON(w, r, &req); err != nil {
		return err
	}
	names, err := s.node.Revoke(req.Site)
	if err != nil {
		return declined(err)
	}
	return writeJSON(w, Revoked{names})
}

// declined tells what the consortium's rules forbid from a failure of the peer.
func declined(err error) error {
	if _, ok := errors.AsType[*consortium.Refusal](err); ok {
		return errorf(http.StatusConflict, "declined", "%v", err)
	}
	return err
}

// Invite has the peer make an invitation.
func (c *Client) Invite(ctx context.Context, req InviteRequest) (Invitation, error) {
	return roundTrip[Invitation](ctx, c, http.MethodPost, "/v1/invite", req)
}

// Revoke has the peer put a site out, by its name or ID.
func (c *Client) Revoke(ctx context.Context, site string) (Revoked, error) {
	return roundTrip[Revoked](ctx, c, http.MethodPost, "/v1/revoke", revokeRequest{site})
}
