//go:build compat

package compat

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
	"github.com/p2pnode/p2pnode/weights"
)

func TestTheReleaseCarriesSumsAndAsATrainerIsNamed(t *testing.T) {
	t.Parallel()
	n := newNetwork(t, layout{carrier: release})
	peers := n.add(t, []version{current, current, release})
	n.settle(t)
	count := func(n int64) []byte {
		var b bytes.Buffer
		_, err := (&weights.Model{Tensors: map[string]weights.Tensor{"n": weights.Of(slices.Repeat([]int64{n}, 100_000))}}).WriteTo(&b)
		check(t, err)
		return b.Bytes()
	}
	for trainers := 2; trainers <= 3; trainers++ {
		name, sessions := fmt.Sprint("of", trainers), make([]string, trainers)
		for i := range sessions {
			var opened struct{ Session string }
			check(t, peers[i].lines(t, "POST", "/v1/sessions", encode(t, map[string]any{"job": name, "peers": trainers})).Decode(&opened))
			sessions[i] = "/v1/sessions/" + opened.Session
		}
		start := startingValues().file(t)
		together(t, trainers, func(ctx context.Context, i int) error {
			_, err := peers[i].call(ctx, "POST", sessions[i]+"/join", start)
			return err
		})
		for _, p := range peers[:2] {
			proctest.Eventually(t, "the trainers know of each other", func() bool { return len(p.job(t, name).Trainers) == trainers })
		}
		parts, total := [][]byte{count(1), count(2)}, count(3)
		for _, query := range []string{"", "?every_site=true"} {
			together(t, 2, func(ctx context.Context, i int) error {
				r, err := peers[i].try(ctx, "POST", sessions[i]+"/sum"+query, parts[i])
				named := r.status == http.StatusConflict && bytes.Contains(r.body, []byte("upgrade "+peers[2].id))
				if err == nil && (trainers == 2 && !bytes.Equal(r.body, total) || trainers == 3 && !named) {
					err = fmt.Errorf("with %d trainers: %d %.200q", trainers, r.status, r.body)
				}
				return err
			})
		}
	}
}
