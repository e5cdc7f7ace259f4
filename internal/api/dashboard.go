package api

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"mime"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/api/dashboard"
	"github.com/p2pnode/p2pnode/weights"
)

const (
	// A ticket holds a model in memory, so there are few and they are brief.
	maxTickets = 2
	ticketLife = 30 * time.Second
)

func servePage(w http.ResponseWriter, r *http.Request) error {
	if !dashboard.ServeFile(w, cmp.Or(r.PathValue("file"), "index.html")) {
		return noRoute(w, r)
	}
	return nil
}

func (s *Server) getDashboardState(w http.ResponseWriter, r *http.Request) error {
	return writeJSON(w, s.dashboard.State(r.URL.Query().Get("page")))
}

func (s *Server) postDashboardSeen(w http.ResponseWriter, r *http.Request) error {
	s.dashboard.Seen(r.URL.Query().Get("page"))
	return writeJSON(w, struct{}{})
}

// getDashboardRounds takes the job in the query, since a browser reads a name
// such as ".." as a step in the path, however it is escaped.
func (s *Server) getDashboardRounds(w http.ResponseWriter, r *http.Request) error {
	q := parseQuery(r)
	job, from := q.text("job"), q.int("from")
	if err := q.done(); err != nil {
		return err
	}
	rounds, err := s.dashboard.Rounds(r.Context(), job, from)
	if err != nil {
		return err
	}
	return writeJSON(w, rounds)
}

// prepareDownload gets the model, and answers with a link that works once. Only
// by a link does a browser stream to disk, and a link cannot carry the token in
// a header.
func (s *Server) prepareDownload(w http.ResponseWriter, r *http.Request) error {
	q := parseQuery(r)
	job := q.text("job")
	if err := q.done(); err != nil {
		return err
	}
	model, manifest, err := s.model(r.Context(), job, nil)
	if err != nil {
		return err
	}
	return writeJSON(w, map[string]string{"url": "/dashboard/download/" + s.tickets.issue(model, manifest)})
}

func (s *Server) download(w http.ResponseWriter, r *http.Request) error {
	t := s.tickets.redeem(r.PathValue("ticket"))
	if t == nil {
		return errorf(http.StatusUnauthorized, "unauthorized", "this link has been used or is too old; press the dashboard's button again")
	}
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": fileName(t.manifest)}))
	return writeModel(w, t.model, Report{Manifest: t.manifest}, false)
}

// fileName keeps only the words of the job's name.
func fileName(m federation.Manifest) string {
	words := strings.FieldsFunc(m.Job, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '_' })
	return strings.Join(append(words, fmt.Sprintf("round-%d.safetensors", m.Round)), "-")
}

type tickets struct {
	mu   sync.Mutex
	open []*ticket // oldest first
}

type ticket struct {
	id       string
	model    *weights.Model
	manifest federation.Manifest
}

func (ts *tickets) issue(model *weights.Model, manifest federation.Manifest) string {
	id := rand.Text()
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.open = append(slices.Delete(ts.open, 0, max(len(ts.open)+1-maxTickets, 0)), &ticket{id, model, manifest})
	time.AfterFunc(ticketLife, func() { ts.redeem(id) })
	return id
}

// redeem returns nil if there is no such ticket.
func (ts *tickets) redeem(id string) *ticket {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for i, t := range ts.open {
		if sameSecret(t.id, id) {
			ts.open = slices.Delete(ts.open, i, i+1)
			return t
		}
	}
	return nil
}
