package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"time"

	"github.com/p2pnode/p2pnode/internal/names"
	"github.com/p2pnode/p2pnode/node"
)

const dialTimeout = 10 * time.Second

// Client talks to one running peer. It is safe for concurrent use. What the
// peer refuses comes back as an *Error.
type Client struct {
	endpoint endpoint
	identity Identity
	dir      string
	http     *http.Client
}

// Dial finds the peer that runs in dir, or returns ErrNotRunning.
func Dial(ctx context.Context, dir string) (*Client, error) {
	e, err := readEndpoint(dir)
	if err != nil {
		return nil, err
	}
	c := &Client{endpoint: e, dir: dir, http: &http.Client{
		// The zero Transport, unlike the default, never goes through a proxy.
		Transport:     &http.Transport{DisableCompression: true, IdleConnTimeout: idleTimeout / 2},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}

	// A killed peer leaves its file behind, and its port may have gone to
	// another program, which must not be sent a model.
	probe, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	c.identity, err = roundTrip[Identity](probe, c, http.MethodGet, "/v1/peer", nil)
	if err == nil && c.identity.ID == e.ID {
		return c, nil
	}
	c.Close()
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case probe.Err() != nil:
		return nil, fmt.Errorf("the peer in %s has not answered in %v; see whether process %d is suspended", dir, dialTimeout, e.PID)
	default:
		return nil, fmt.Errorf("%w in %s", ErrNotRunning, dir)
	}
}

// Close drops the client's idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Identity is what the peer said of itself to Dial.
func (c *Client) Identity() Identity { return c.identity }

// Status asks for the peer's state.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return roundTrip[Status](ctx, c, http.MethodGet, "/v1/status", nil)
}

// Members lists the network, the peer itself included.
func (c *Client) Members(ctx context.Context) ([]Member, error) {
	return roundTrip[[]Member](ctx, c, http.MethodGet, "/v1/members", nil)
}

// Names says how to show each peer that has a name. It is empty if the peer cannot
// tell, as one of an older version: IDs will do then.
func (c *Client) Names(ctx context.Context) names.Shown {
	shown, _ := roundTrip[names.Shown](ctx, c, http.MethodGet, "/v1/names", nil)
	return shown
}

// Connect makes the peer at addr a neighbor, and returns its ID.
func (c *Client) Connect(ctx context.Context, addr string) (string, error) {
	ref, err := roundTrip[peerRef](ctx, c, http.MethodPost, "/v1/connect", connectRequest{addr})
	return ref.Peer, err
}

// Disconnect drops a neighbor, named by its ID, the end of that, or its
// address. It returns the whole ID.
func (c *Client) Disconnect(ctx context.Context, peer string) (string, error) {
	ref, err := roundTrip[peerRef](ctx, c, http.MethodPost, "/v1/disconnect", peerRef{peer})
	return ref.Peer, err
}

// Send gossips a command, and returns once it is queued.
func (c *Client) Send(ctx context.Context, req SendRequest) (SendResult, error) {
	return roundTrip[SendResult](ctx, c, http.MethodPost, "/v1/send", req)
}

// Call runs a command on other peers. A peer's failure is in its Reply.
func (c *Client) Call(ctx context.Context, req CallRequest) ([]Reply, error) {
	return roundTrip[[]Reply](ctx, c, http.MethodPost, "/v1/call", req)
}

// Watch calls ready once no event can be missed, and then each for every event.
// It returns nil when the peer stops in good order.
func (c *Client) Watch(ctx context.Context, ready func(), each func(node.Event) error) error {
	body, err := c.request(ctx, http.MethodGet, "/v1/events", nil, 0)
	if err != nil {
		return err
	}
	defer body.Close()
	ready()
	for dec := json.NewDecoder(body); ; {
		var line struct {
			node.Event
			errorBody
		}
		if err := dec.Decode(&line); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return c.lost(ctx, err)
		}
		if line.Error != nil {
			return line.Error
		}
		if err := each(line.Event); err != nil {
			return err
		}
	}
}

func roundTrip[T any](ctx context.Context, c *Client, method, path string, in any) (out T, err error) {
	var data []byte
	if in != nil {
		if data, err = json.Marshal(in); err != nil {
			return out, err
		}
	}
	body, err := c.request(ctx, method, path, bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return out, err
	}
	defer body.Close()
	if data, err = io.ReadAll(body); err != nil {
		return out, c.lost(ctx, err)
	}
	return out, json.Unmarshal(data, &out)
}

// request returns the body of a successful reply. A size of -1 is unknown.
func (c *Client) request(ctx context.Context, method, path string, body io.Reader, size int64) (io.ReadCloser, error) {
	resp, err := c.do(ctx, method, path, nil, body, size)
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

// do is request, for callers that send or read headers.
func (c *Client) do(ctx context.Context, method, path string, header http.Header, body io.Reader, size int64) (*http.Response, error) {
	if size == 0 {
		body = nil
	}
	req, err := http.NewRequestWithContext(ctx, method, c.endpoint.URL+path, body)
	if err != nil {
		return nil, err
	}
	req.ContentLength = size
	maps.Copy(req.Header, header)
	req.Header.Set("Authorization", "Bearer "+c.endpoint.Token)
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, c.lost(ctx, err)
	}
	if resp.StatusCode == http.StatusOK {
		return resp, nil
	}
	defer resp.Body.Close()
	var refusal errorBody
	if json.NewDecoder(io.LimitReader(resp.Body, maxJSON)).Decode(&refusal) != nil || refusal.Error == nil {
		return nil, fmt.Errorf("the peer in %s answered %s and gave no reason", c.dir, resp.Status)
	}
	return nil, refusal.Error
}

func (c *Client) lost(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if u, ok := errors.AsType[*url.Error](err); ok {
		err = u.Err
	}
	return fmt.Errorf("lost the peer in %s (%w); see its log", c.dir, err)
}
