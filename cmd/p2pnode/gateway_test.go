package main

import (
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

// The Python package's tests train real devices through this program.
func TestAGatewayThatCannotStartSaysWhy(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		args   string
		status int
		want   string
	}{
		{"--gateway 8443", exitUsage, "must be HOST:PORT"},
		{"--devices 3", exitUsage, "add --gateway HOST:PORT"},
		{"--gateway 127.0.0.1:0 --lr 0.1", exitUsage, "--lr is for the built-in learner"},
		{"--gateway 127.0.0.1:0 --gateway-cert cert.pem", exitUsage, "give both"},
		{"--gateway 127.0.0.1:0 --timeout 1ms", exitFailed, "give this gateway the model with --init"},
		{"device revoke phone --dir nowhere", exitFailed, "no gateway has run in nowhere"},
	} {
		p := proctest.Spawn(t, strings.Fields(c.args)...)
		if status := p.Wait(); status != c.status || !strings.Contains(p.Stderr(), c.want) {
			t.Errorf("%s exited with %d, want %d and %q:\n%s", c.args, status, c.status, c.want, p.Stderr())
		}
	}
}
