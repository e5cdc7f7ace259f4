// Package dashboard is the page that shows a network as one peer sees it, and
// the data behind that page. Routes and credentials are left to package api.
//
// The page under web is plain JavaScript modules, served as they are written.
// web/uplot is uPlot 1.6.32, unchanged from its npm package.
package dashboard

import (
	"embed"
	"io/fs"
	"net/http"
	"path"
	"time"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/hub"
	"github.com/p2pnode/p2pnode/node"
)

//go:embed web
var web embed.FS

// policy lets the page load its own files and nothing else. Trusted Types make
// the browser refuse any string that a script would have it parse as HTML.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Dashboard follows one node. It is safe for concurrent use.
type Dashboard struct {
	node    *node.Node
	hub     *hub.Hub
	version string
	jobs    func() []federation.Status
	started time.Time
	journal *journal
	stop    func()
	readers readers
}

// New starts to note who comes and goes, so that a page opened later still
// shows who has failed. The version is the program's, and jobs lists the jobs.
func New(n *node.Node, h *hub.Hub, version string, jobs func() []federation.Status) (*Dashboard, error) {
	d := &Dashboard{node: n, hub: h, version: version, jobs: jobs, started: time.Now(), journal: newJournal()}
	n.Unregister(hub.CostsCommand) // that of an earlier Dashboard
	if err := n.Register(commands.Func(hub.CostsCommand, d.serveCosts)); err != nil {
		return nil, err
	}
	d.stop = n.Subscribe(func(e node.Event) { d.journal.note(e, n.Members(), time.Now()) })
	d.journal.learnRoles(n.Members())
	return d, nil
}

// Close stops following the node. Its costs are served until that closes, for a hub to keep.
func (d *Dashboard) Close() { d.stop() }

// ServeFile answers with one of the page's files, such as "index.html", and
// reports whether there is one of that name. The files hold no data.
func ServeFile(w http.ResponseWriter, name string) bool {
	data, err := fs.ReadFile(web, "web/"+name)
	if err != nil {
		return false
	}
	h := w.Header()
	h.Set("Content-Type", contentType(name))
	h.Set("Content-Security-Policy", policy)
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	h.Set("Referrer-Policy", "same-origin")
	_, _ = w.Write(data) // a browser that has gone needs no answer
	return true
}

// contentType does not ask package mime, which on Windows takes the registry's
// word, and a browser refuses a script that is called text/plain.
func contentType(name string) string {
	kind, ok := map[string]string{".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}[path.Ext(name)]
	if !ok {
		kind = "text/plain"
	}
	return kind + "; charset=utf-8"
}
