// Package api is a peer's local HTTP API: the server that the p2pnode program
// runs, and the client that its verbs use. It translates between HTTP and the
// node and federation packages, and decides nothing about rounds or messages.
package api

import (
	"encoding/json"
	"time"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/node"
)

// Identity says which peer answers.
type Identity struct {
	ID      peer.ID  `json:"id"`
	Name    string   `json:"name,omitempty"`
	Addrs   []string `json:"addrs"`
	Dir     string   `json:"dir"`
	API     string   `json:"api"`
	Version string   `json:"version"`
}

// Status is all that a peer knows of itself.
type Status struct {
	Identity
	Role          string                     `json:"role"`
	Neighbors     []peer.ID                  `json:"neighbors"`
	Links         []node.Link                `json:"links"`
	Members       []peer.ID                  `json:"members"`
	Commands      map[string]commands.Counts `json:"commands"`
	Jobs          []federation.Status        `json:"jobs"`
	BytesSent     uint64                     `json:"bytes_sent"`
	BytesReceived uint64                     `json:"bytes_received"`
}

// Member is a live peer of the network, as the local peer sees it.
type Member struct {
	ID        peer.ID    `json:"id"`
	Name      string     `json:"name,omitempty"`
	Self      bool       `json:"self"`
	Neighbor  bool       `json:"neighbor"`
	Link      *node.Link `json:"link,omitempty"` // set for a neighbor
	Role      string     `json:"role"`
	Addrs     []string   `json:"addrs"`
	Neighbors []peer.ID  `json:"neighbors"`
	Commands  []string   `json:"commands"`
}

type connectRequest struct {
	Addr string `json:"addr"`
}

// peerRef is the request to disconnect, and the reply to that and to connect.
type peerRef struct {
	Peer string `json:"peer"`
}

// Message is a command with its input.
type Message struct {
	Command string   `json:"command"`
	Args    []string `json:"args,omitempty"`
	Payload []byte   `json:"payload,omitempty"`
}

// SendRequest gossips a message. A nil TTL covers the whole network.
type SendRequest struct {
	Message
	TTL *int `json:"ttl,omitempty"`
}

// SendResult counts the other members that serve the command, in reach or not.
type SendResult struct {
	Serving int `json:"serving"`
}

// CallRequest runs a message on one peer, on all others, or on those of a role.
type CallRequest struct {
	Message
	Peer    string   `json:"peer,omitempty"`
	All     bool     `json:"all,omitempty"`
	Role    string   `json:"role,omitempty"`
	Timeout Duration `json:"timeout,omitempty"`
}

// Reply is one peer's answer to a call: text, bytes that are not UTF-8, or an
// error.
type Reply struct {
	Peer   peer.ID `json:"peer"`
	Text   *string `json:"reply,omitempty"`
	Binary []byte  `json:"reply_base64,omitempty"`
	Error  *Error  `json:"error,omitempty"`
}

func newReply(from peer.ID, data []byte, err error) Reply {
	switch {
	case err != nil:
		return Reply{Peer: from, Error: asError(err)}
	case utf8.Valid(data):
		return Reply{Peer: from, Text: new(string(data))}
	default:
		return Reply{Peer: from, Binary: data}
	}
}

// Duration is written in JSON as Go writes durations: "90s", "1h30m".
type Duration time.Duration

// MarshalJSON implements json.Marshaler.
func (d Duration) MarshalJSON() ([]byte, error) {
	return json.Marshal(time.Duration(d).String())
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil || parsed < 0 {
		return badRequest("%q is not a duration; write it like 90s or 1h30m", text)
	}
	*d = Duration(parsed)
	return nil
}
