package api

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/rpc"
)

// CallTimeout is how long a call waits, unless its request says otherwise.
const CallTimeout = 30 * time.Second

// eventBacklog is how many events a client may fall behind.
const eventBacklog = 4096

func (m Message) message() (commands.Message, error) {
	if m.Command == "" {
		return commands.Message{}, badRequest("command is missing; name the command to run")
	}
	if strings.HasPrefix(m.Command, "p2pnode/") {
		return commands.Message{}, badRequest("%q is one of the commands under p2pnode/, which peers keep for themselves", m.Command)
	}
	return commands.Message{Command: m.Command, Args: m.Args, Payload: m.Payload}, nil
}

func (s *Server) send(w http.ResponseWriter, r *http.Request) error {
	var req SendRequest
	if err := readJSON(w, r, &req); err != nil {
		return err
	}
	m, err := req.message()
	if err != nil {
		return err
	}
	var options []node.Option
	if req.TTL != nil {
		options = append(options, node.TTL(*req.TTL))
	}
	if err := s.node.Broadcast(r.Context(), m, options...); err != nil {
		return err
	}
	serving := s.others(func(member node.Member) bool { return slices.Contains(member.Commands, m.Command) })
	return writeJSON(w, SendResult{Serving: len(serving)})
}

func (s *Server) call(w http.ResponseWriter, r *http.Request) error {
	var req CallRequest
	if err := readJSON(w, r, &req); err != nil {
		return err
	}
	m, err := req.message()
	if err != nil {
		return err
	}
	callees, err := s.callees(req)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), cmp.Or(time.Duration(req.Timeout), CallTimeout))
	defer cancel()
	results, err := rpc.CallAll(ctx, s.node, rpc.Peers(callees...), m)
	if err != nil {
		return err
	}
	replies := make([]Reply, len(results))
	for i, result := range results {
		replies[i] = newReply(result.Peer, result.Reply, result.Err)
	}
	return writeJSON(w, replies)
}

func (s *Server) callees(req CallRequest) ([]peer.ID, error) {
	if (req.Peer != "") == (req.All || req.Role != "") {
		return nil, badRequest("say whom to call: either peer, or all or role")
	}
	if req.Peer != "" {
		id, err := s.resolve(req.Peer)
		return []peer.ID{id}, err
	}
	ids := s.others(func(m node.Member) bool { return req.Role == "" || m.Role == req.Role })
	switch {
	case len(ids) > 0:
		return ids, nil
	case req.Role != "":
		return nil, errorf(http.StatusNotFound, "unknown_peer", "no other member has the role %q; `p2pnode peers` lists the roles", req.Role)
	default:
		return nil, errorf(http.StatusNotFound, "unknown_peer", "this peer is alone, with nobody to call; connect it to another first")
	}
}

func (s *Server) others(keep func(node.Member) bool) (ids []peer.ID) {
	for _, m := range s.node.Members() {
		if m.ID != s.node.ID() && keep(m) {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// watch ends the stream of a client that falls behind, with the reason: it may
// neither hold up the node nor miss events unawares.
func (s *Server) watch(w http.ResponseWriter, r *http.Request) error {
	events := make(chan node.Event, eventBacklog)
	behind, fellBehind := context.WithCancel(context.Background())
	defer fellBehind()
	unsubscribe := s.node.Subscribe(func(e node.Event) {
		select {
		case events <- e:
		default:
			fellBehind()
		}
	})
	defer unsubscribe()
	out := openLines(w)
	for {
		select {
		case e := <-events:
			out.send(e)
		case <-behind.Done():
			out.send(errorBody{errorf(0, "too_slow", "the reader fell more than %d events behind, and some were lost; read faster", eventBacklog)})
			return nil
		case <-r.Context().Done():
			return nil
		}
	}
}
