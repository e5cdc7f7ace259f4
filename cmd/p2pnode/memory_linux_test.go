package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
	"github.com/p2pnode/p2pnode/weights"
)

// claim is the start of a safetensors file with a tensor of size bytes.
func claim(size int) []byte {
	header := fmt.Sprintf(`{"w":{"dtype":"U8","shape":[%d],"data_offsets":[0,%[1]d]}}`, size)
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
}

// startUpload sends a peer the start of an update, with a Content-Length unless
// length is 0. finish sends no more, and returns the peer's reason.
func startUpload(t *testing.T, p *proctest.Peer, length int, start []byte) (finish func() string) {
	t.Helper()
	var endpoint struct{ Token string }
	file, _ := os.ReadFile(filepath.Join(p.Dir, "api.json"))
	if err := json.Unmarshal(file, &endpoint); err != nil {
		t.Fatal(err)
	}
	c, err := net.Dial("tcp", strings.TrimPrefix(p.API, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	framing, end := fmt.Sprintf("Content-Length: %d\r\n\r\n", length), ""
	if length == 0 {
		framing, end = fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n", len(start)), "\r\n0\r\n\r\n"
	}
	head := fmt.Sprintf("POST /v1/jobs/j/average?samples=1&peers=1 HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\n%s", endpoint.Token, framing)
	if _, err := (&net.Buffers{[]byte(head), start}).WriteTo(c); err != nil {
		t.Fatal(err)
	}
	return func() string {
		t.Helper()
		_, _ = io.WriteString(c, end)
		_ = c.(*net.TCPConn).CloseWrite()
		resp, err := http.ReadResponse(bufio.NewReader(c), nil)
		if err != nil {
			t.Fatalf("the peer gave no answer: %v", err)
		}
		defer resp.Body.Close()
		reason, _ := io.ReadAll(resp.Body)
		return string(reason)
	}
}

func TestAHeaderCannotClaimAPeersMemory(t *testing.T) {
	t.Parallel()
	const gb = 1_000_000_000
	p := proctest.Start(t)
	if err := unix.Prlimit(p.Pid, unix.RLIMIT_AS, &unix.Rlimit{Cur: 4 * gb, Max: 4 * gb}, nil); err != nil {
		t.Fatal(err)
	}
	for _, length := range []int{0, 8*gb + 90} {
		if reason := startUpload(t, p, length, claim(8*gb))(); !strings.Contains(reason, "needs 8000 MB") || !strings.Contains(reason, "ulimit -v") {
			t.Errorf("a claim of 8 GB is answered with %s", reason)
		}
	}

	// Each of these would fit, and all together would not.
	var waiting []func() string
	for i := range 16 {
		waiting = append(waiting, startUpload(t, p, i%2*(gb+90), append(claim(gb), make([]byte, 1<<20)...)))
	}
	in := filepath.Join(t.TempDir(), "in")
	honest := &weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of(bytes.Repeat([]byte{1, 2, 3}, 10<<20))}}
	if err := honest.WriteFile(in); err != nil {
		t.Fatal(err)
	}
	if out := p.Verb("average", "--job", "honest", "--peers", "1", "--samples", "1", "--json", in, "-o", in).Output(); !strings.Contains(out, honest.Hash()) {
		t.Errorf("an honest update gave %s", out)
	}
	for _, finish := range waiting {
		if reason := finish(); !strings.Contains(reason, "truncated") {
			t.Errorf("an upload that broke off is answered with %s", reason)
		}
	}

	// These send enough to be believed, until there is no room for another.
	waiting = nil
	start := append(claim(gb), make([]byte, gb/10)...)
	for range 4 {
		waiting = append(waiting, startUpload(t, p, 0, start))
	}
	var reasons string
	for _, finish := range waiting {
		reasons += finish()
	}
	if !strings.Contains(reasons, "needs 1000 MB") {
		t.Errorf("four uploads of 1 GB at once are answered with %s", reasons)
	}
	p.Status()
}
