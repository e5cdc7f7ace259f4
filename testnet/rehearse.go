package testnet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/p2pnode/p2pnode/internal/names"
	"github.com/p2pnode/p2pnode/internal/peerdir"
	"github.com/p2pnode/p2pnode/internal/study"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// A Rehearsal runs a study's analyses with a process for each site.
type Rehearsal struct {
	Network // whose Peers are the sites
	Study   *study.Study
	Sites   []Site
	Output  string // the folder for the report
}

// A Site is a study's, with the file that stands for its data.
type Site struct{ Name, File string }

// SitesOf names the site of each argument, which is FILE or NAME=FILE. A file's name is its
// site's. If the study lists its sites, other files take those that are left, in its order.
func SitesOf(st *study.Study, args []string) ([]Site, error) {
	if st.Size != 0 && st.Size != len(args) {
		return nil, fmt.Errorf("the study has %d sites; give as many files with `site`, not %d", st.Size, len(args))
	}
	left := slices.SortedFunc(maps.Keys(st.Sites), func(a, b string) int {
		return strings.Index(st.Text, st.Sites[a].String()) - strings.Index(st.Text, st.Sites[b].String())
	})
	sites := make([]Site, len(args))
	take := func(i int, name string) bool {
		taken := slices.ContainsFunc(sites, func(s Site) bool { return spell.Key(s.Name) == spell.Key(name) })
		if at := slices.IndexFunc(left, func(listed string) bool { return spell.Key(listed) == spell.Key(name) }); at >= 0 {
			sites[i].Name = left[at]
			left = slices.Delete(left, at, at+1)
		} else if st.Sites == nil && !taken && names.Check(name) == nil {
			sites[i].Name = name
		}
		return sites[i].Name != ""
	}
	for i, arg := range args {
		name, file, named := strings.Cut(arg, "=")
		if _, err := os.Stat(arg); err == nil || !named {
			sites[i].File = arg
		} else if sites[i].File = file; !take(i, name) {
			return nil, fmt.Errorf("%s cannot be the site of %s; give each site once, by a name that the study allows", spell.Quote(name), file)
		}
	}
	for i, site := range sites {
		if stem, _, _ := strings.Cut(filepath.Base(site.File), "."); site.Name == "" {
			take(i, stem)
		}
	}
	for i := range sites {
		for n := i + 1; sites[i].Name == ""; n++ {
			if st.Sites != nil {
				take(i, left[0])
			} else {
				take(i, fmt.Sprint("site", n))
			}
		}
	}
	for _, name := range st.Columns.Sites() {
		if !slices.ContainsFunc(sites, func(s Site) bool { return spell.Key(s.Name) == spell.Key(name) }) {
			return nil, fmt.Errorf("the study has codes or units for %s, and no file has that name; give its file as `site` %s=FILE", spell.Quote(name), name)
		}
	}
	return sites, nil
}

// Rehearse returns what the sites printed, once all have written the same results. say takes
// its progress, and the sites' warnings.
func Rehearse(ctx context.Context, cfg Rehearsal, say func(text string)) (results []byte, err error) {
	cfg.Peers = len(cfg.Sites)
	net, err := newNetwork(cfg.Network)
	if err != nil {
		return nil, err
	}
	defer func() { err = net.close(ctx, err) }()

	// The peers cannot have the IDs of the real sites.
	text, path := cfg.Study.Text, filepath.Join(net.dir, "study.yaml")
	for i, site := range cfg.Sites {
		if actual, listed := cfg.Study.Sites[site.Name]; listed {
			id, err := peerdir.MakeID(net.peerDir(i))
			if err != nil {
				return nil, err
			}
			text = strings.ReplaceAll(text, actual.String(), id.String())
		}
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return nil, err
	}
	err = net.start(ctx, func(i int) []string {
		output := cfg.Output
		if i > 0 {
			output = filepath.Join(net.peerDir(i), "report")
		}
		return []string{"analyze", path, "--data=" + cfg.Sites[i].File, "--name=" + cfg.Sites[i].Name, "--output=" + output}
	})
	if err != nil && len(net.peers) > 0 {
		return nil, fmt.Errorf("at %s, %w", cfg.Sites[len(net.peers)-1].Name, err)
	} else if err != nil {
		return nil, err
	}
	printed, warned := make([][]byte, cfg.Peers), map[string]bool{}
	for running := cfg.Peers; running > 0; {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case e := <-net.events:
			switch i := e.from.index; {
			case e.result != nil:
				printed[i] = append(printed[i], e.result...)
			case e.warning != "" && !warned[e.warning]:
				warned[e.warning] = true
				say(cfg.Sites[i].Name + ": " + e.warning)
			case e.step != "" && i == 0:
				say("Running " + e.step + ".")
			case e.exited && printed[i] == nil:
				return nil, fmt.Errorf("at %s, %w", cfg.Sites[i].Name, e.from.failure())
			case e.exited:
				running--
			}
		}
	}
	if slices.ContainsFunc(printed, func(p []byte) bool { return !bytes.Equal(p, printed[0]) }) {
		return nil, errors.New("the sites have different results")
	}
	return printed[0], nil
}
