//go:build netns

package nstest

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

// BenchmarkAProxiedRound compares two consortia that differ in one site, which is behind
// Squid in one and has plain TCP in the other. They take turns at a round of 40 MB. No
// link is slowed, so the proxy and the second TLS count in full.
func BenchmarkAProxiedRound(b *testing.B) {
	for _, c := range []struct {
		name  string
		sites int
		flags []string
	}{{"secure", 3, []string{"--secure"}}, {"plain", 3, nil}, {"plain,two", 2, nil}} {
		b.Run(c.name, func(b *testing.B) {
			var consortia [2][]*peer
			for i, transport := range []string{"tcp", "websocket"} {
				w := newWorld(b)
				hub, first := w.hub(append(bothWays, "--static")...), w.site(symmetric).host()
				if transport == "websocket" {
					first = w.hospital("").host()
				}
				open, _ := w.open()
				consortia[i] = []*peer{hub.admit(first, "first", transport, "--static")}
				for j, on := range []*machine{w.site(symmetric).host(), open}[:c.sites-1] {
					consortia[i] = append(consortia[i], hub.admit(on, fmt.Sprint("site", j), "tcp", "--static"))
				}
			}
			var seconds [2][]float64
			for turn := uint64(0); turn == 0 || b.Loop(); turn++ { // the first is to warm up
				in, _ := update(b, modelSize, turn, 0)
				for i, sites := range consortia {
					seconds[i] = append(seconds[i], timeRound(b, sites, in, c.flags))
				}
			}
			direct, proxied := median(seconds[0][1:]), median(seconds[1][1:])
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(direct, "s/tcp")
			b.ReportMetric(proxied, "s/proxied")
			b.ReportMetric(proxied/direct, "ratio")
		})
	}
}

// timeRound gives the time that a peer reports from its offer to the result, which leaves
// out the files of the verb. It takes the least, since the others waited for that offer.
func timeRound(b *testing.B, sites []*peer, in string, flags []string) float64 {
	var runs []*proctest.Process
	for i, site := range sites {
		args := []string{"--json", "--job", "j", "--peers", fmt.Sprint(len(sites)), "--samples", "1", in, "-o", fmt.Sprint(site.dir, "/out", i)}
		runs = append(runs, site.verb("average", append(args, flags...)...))
	}
	least := math.Inf(1)
	for _, run := range runs {
		var outcome api.Outcome
		if err := json.Unmarshal([]byte(run.Output()), &outcome); err != nil || !outcome.Included || outcome.BytesSent < modelSize/2 {
			b.Fatalf("a site's round was %+v, %v", outcome, err)
		}
		least = min(least, outcome.Seconds)
	}
	return least
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
