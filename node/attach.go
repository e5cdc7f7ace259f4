package node

import (
	"errors"
	"io"
	"slices"
	"sync"
)

type attachments struct {
	mu      sync.Mutex
	closing bool
	entries map[string]*attachment
	order   []io.Closer
	opening sync.WaitGroup
}

type attachment struct {
	ready chan struct{}
	value io.Closer
	err   error
}

// Attach keeps one value for each key, so that a package built on the node can
// share its state among its callers. open runs once, unless it fails, and may
// call the node's other methods. Close closes the values, last first, while the
// network still works.
func (n *Node) Attach(key string, open func() (io.Closer, error)) (io.Closer, error) {
	a := &n.attached
	a.mu.Lock()
	if e := a.entries[key]; e != nil {
		a.mu.Unlock()
		<-e.ready
		return e.value, e.err
	}
	if a.closing {
		a.mu.Unlock()
		return nil, ErrClosed
	}
	if a.entries == nil {
		a.entries = map[string]*attachment{}
	}
	e := &attachment{ready: make(chan struct{})}
	a.entries[key] = e
	a.opening.Add(1)
	a.mu.Unlock()
	defer a.opening.Done()
	defer close(e.ready)

	e.value, e.err = open()

	a.mu.Lock()
	defer a.mu.Unlock()
	if e.err != nil {
		e.value = nil
		delete(a.entries, key)
	} else if e.value != nil {
		a.order = append(a.order, e.value)
	}
	return e.value, e.err
}

func (a *attachments) close() error {
	a.mu.Lock()
	a.closing = true
	a.mu.Unlock()
	a.opening.Wait()
	var errs []error
	for _, value := range slices.Backward(a.order) {
		errs = append(errs, value.Close())
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.entries, a.order = nil, nil
	return errors.Join(errs...)
}
