package edge

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// refusal is an answer other than success. Programs test Code, and Message is the
// reason, for people.
type refusal struct {
	status  int
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (r *refusal) Error() string { return r.Message }

func refuse(status int, code, format string, a ...any) error {
	return &refusal{status, code, fmt.Sprintf(format, a...)}
}

func badRequest(format string, a ...any) error {
	return refuse(http.StatusBadRequest, "bad_request", format, a...)
}

func busy(format string, a ...any) error {
	return refuse(http.StatusServiceUnavailable, "busy", format+"; try again shortly", a...)
}

func stale(name string) error {
	return refuse(http.StatusGone, "stale", "the job has gone on from version %.80q; ask for a new task", name)
}

var errNotSelected = refuse(http.StatusConflict, "not_selected", "this device is not selected for that version, or was replaced; ask for a new task")

// route serves a device whose credential has been checked.
type route func(w http.ResponseWriter, r *http.Request, id string) error

func (g *Gateway) routes() http.Handler {
	routes := map[string]route{
		"GET /v1/task":    g.getTask,
		"DELETE /v1/task": g.deleteTask,
		"GET /v1/model":   g.getModel,
		"PUT /v1/update":  g.putUpdate,
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// These bound what the server reads and writes before and after the route.
		control := http.NewResponseController(w)
		if r.ContentLength != 0 {
			_ = control.SetReadDeadline(time.Now().Add(stallPatience))
		}
		allowWrite := func() { _ = control.SetWriteDeadline(time.Now().Add(stallPatience)) }
		allowWrite()
		defer allowWrite()

		id, err := g.authenticate(w, r)
		if serve := routes[r.Method+" "+r.URL.Path]; err == nil && serve == nil {
			err = refuse(http.StatusNotFound, "unknown_route", "a gateway serves GET and DELETE /v1/task, GET /v1/model and PUT /v1/update")
		} else if err == nil {
			err = serve(w, r, id)
		}
		if err != nil {
			g.writeError(w, id, err)
		}
	})
}

func (g *Gateway) authenticate(w http.ResponseWriter, r *http.Request) (id string, err error) {
	scheme, credential, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if err = errCredential; strings.EqualFold(scheme, "Bearer") {
		id, err = g.keyring.identify(credential)
	}
	if errors.Is(err, errCredential) {
		w.Header().Set("WWW-Authenticate", "Bearer")
		w.Header().Set("Connection", "close")
		return "", refuse(http.StatusUnauthorized, "unauthorized", "%v", err)
	}
	return id, err
}

func (g *Gateway) writeError(w http.ResponseWriter, id string, err error) {
	r, ok := errors.AsType[*refusal](err)
	if !ok {
		// The cause may name a file, which is not for devices to see.
		g.faults.Do(func() { g.log.Error().Err(err).Msg("devices are being turned away") })
		r = &refusal{http.StatusServiceUnavailable, "failed", "the gateway cannot serve devices now, and its log says why"}
	}
	g.log.Debug().Str("device", id).Str("code", r.Code).Msg(r.Message)
	if r.status == http.StatusServiceUnavailable {
		g.comeBack(w)
	}
	writeJSON(w, r.status, map[string]*refusal{"error": r})
}

// comeBack sends a device away for a while, and frees its connection.
func (g *Gateway) comeBack(w http.ResponseWriter) {
	w.Header().Set("Retry-After", strconv.Itoa(int(max(1, min(5, g.cfg.Liveness.Seconds()/3)))))
	w.Header().Set("Connection", "close")
}

func writeJSON(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(v) // a device that has gone needs no answer
}

// touch is ledger.touch for a request. It needs mu.
func (g *Gateway) touch(id string) (*device, error) {
	if d := g.ledger.touch(id, g.now()); d != nil {
		return d, nil
	}
	return nil, busy("this gateway has %d devices, which is the limit", maxDevices)
}

// task tells a device which version to train on, or which is the job's last.
type task struct {
	Version  string `json:"version"`
	Round    int    `json:"round"`
	Finished bool   `json:"finished"`
	// Heartbeat is the seconds between the calls of a device that is training.
	Heartbeat float64 `json:"heartbeat"`
}

// taskOf returns nil if the device has no task but the one it knows. It needs mu.
func (g *Gateway) taskOf(d *device, known string) *task {
	v := g.ledger.of(d.seat)
	if g.finished {
		v = g.ledger.newest()
	} else if v == nil || v.name == known {
		return nil
	}
	return &task{v.name, v.round, g.finished, g.cfg.Liveness.Seconds() / 3}
}

func (g *Gateway) getTask(w http.ResponseWriter, r *http.Request, id string) (err error) {
	query := r.URL.Query()
	known, wait := query.Get("version"), 0.0
	if query.Has("wait") {
		if wait, err = strconv.ParseFloat(query.Get("wait"), 64); err != nil || !(wait >= 0) {
			return badRequest("wait is %.40q; give the seconds to wait for a task", query.Get("wait"))
		}
	}
	// A request that is held must not let its device seem silent.
	hold := time.Duration(min(wait, g.cfg.Liveness.Seconds()/2) * float64(time.Second))

	var d *device
	var t *task
	var wake chan struct{}
	g.locked(func() {
		if d, err = g.touch(id); err != nil {
			return
		}
		if known != g.ledger.nameOf(d.passed) {
			d.passed = none // it has started afresh
		}
		g.ledger.place(d)
		if t = g.taskOf(d, known); t == nil && hold > 0 {
			if g.release(d); len(g.held) < maxHeld {
				wake = make(chan struct{})
				g.held[d] = wake
			}
		}
	})
	if err != nil {
		return err
	}
	if wake != nil {
		select {
		case <-wake:
		case <-time.After(hold):
		case <-r.Context().Done():
		}
		g.mu.Lock()
		if g.held[d] == wake {
			delete(g.held, d)
		}
		t = g.taskOf(d, known)
		g.mu.Unlock()
	}
	if t != nil {
		writeJSON(w, http.StatusOK, t)
		return nil
	}
	if wake == nil && hold > 0 {
		g.comeBack(w)
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (g *Gateway) deleteTask(w http.ResponseWriter, _ *http.Request, id string) error {
	g.locked(func() {
		if d := g.ledger.devices[id]; d != nil {
			g.ledger.retire(d)
			g.release(d)
		}
	})
	w.WriteHeader(http.StatusNoContent)
	return nil
}
