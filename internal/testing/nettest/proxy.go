package nettest

import (
	"net"
	"sync"
	"testing"
	"time"

	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/p2pnode/p2pnode/node"
)

// Proxy is a loopback TCP relay in front of a node, which makes a link slow,
// frozen or broken. Its settings apply to each direction of each connection. Only
// static nodes keep to it: others learn the node's own address.
type Proxy struct {
	listener net.Listener
	target   string
	addr     multiaddr.Multiaddr
	wg       sync.WaitGroup

	mu      sync.Mutex
	delay   time.Duration
	rate    int
	cut     bool
	thawed  chan struct{} // nil unless frozen
	tunnels map[*tunnel]struct{}
}

type tunnel struct {
	in, out net.Conn
	closed  chan struct{}
	once    sync.Once
}

func (t *tunnel) close() {
	t.once.Do(func() {
		close(t.closed)
		t.in.Close()
		t.out.Close()
	})
}

// NewProxy relays to a node until the test ends.
func NewProxy(t testing.TB, to *node.Node) *Proxy {
	t.Helper()
	bare, id := multiaddr.SplitLast(to.Addrs()[0])
	_, target, err := manet.DialArgs(bare)
	if err != nil {
		t.Fatal(err)
	}
	l, err := manet.Listen(multiaddr.StringCast("/ip4/127.0.0.1/tcp/0"))
	if err != nil {
		t.Fatal(err)
	}
	p := &Proxy{listener: manet.NetListener(l), target: target, addr: l.Multiaddr().AppendComponent(id), tunnels: map[*tunnel]struct{}{}}
	p.wg.Go(p.accept)
	t.Cleanup(func() {
		p.listener.Close()
		p.Cut()
		p.wg.Wait()
	})
	return p
}

// ConnectVia makes from dial to through a new proxy.
func ConnectVia(t testing.TB, from, to *node.Node) *Proxy {
	t.Helper()
	p := NewProxy(t, to)
	if err := from.Connect(Context(t), p.Addr()); err != nil {
		t.Fatal(err)
	}
	return p
}

// Addr is the address to dial in place of the node's. It ends in /p2p/ID.
func (p *Proxy) Addr() multiaddr.Multiaddr { return p.addr }

// SetDelay holds every byte back for d.
func (p *Proxy) SetDelay(d time.Duration) { p.set(func() { p.delay = d }) }

// SetRate limits the bytes a second. 0 lifts the limit.
func (p *Proxy) SetRate(bytesPerSecond int) { p.set(func() { p.rate = bytesPerSecond }) }

// Freeze stops all bytes and closes nothing, as SIGSTOP or a lost route does.
func (p *Proxy) Freeze() {
	p.set(func() {
		if p.thawed == nil {
			p.thawed = make(chan struct{})
		}
	})
}

// Cut closes every connection, and each new one, as SIGKILL does.
func (p *Proxy) Cut() {
	p.set(func() {
		p.cut = true
		for t := range p.tunnels {
			t.close()
		}
	})
}

// Restore undoes Freeze and Cut.
func (p *Proxy) Restore() {
	p.set(func() {
		if p.thawed != nil {
			close(p.thawed)
		}
		p.thawed, p.cut = nil, false
	})
}

func (p *Proxy) set(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

func (p *Proxy) accept() {
	for {
		in, err := p.listener.Accept()
		if err != nil {
			return
		}
		out, err := net.Dial("tcp", p.target)
		if err != nil {
			in.Close()
			continue
		}
		t := &tunnel{in: in, out: out, closed: make(chan struct{})}
		p.set(func() {
			if p.cut {
				t.close()
				return
			}
			p.tunnels[t] = struct{}{}
			p.wg.Go(func() { p.pipe(t, out, in) })
			p.wg.Go(func() { p.pipe(t, in, out) })
		})
	}
}

// pipe relays one direction. The end of the stream passes like a byte, so that a
// frozen proxy hides it.
func (p *Proxy) pipe(t *tunnel, dst, src net.Conn) {
	defer p.set(func() { delete(p.tunnels, t) })
	defer t.close()
	type chunk struct {
		data []byte
		read time.Time
	}
	chunks := make(chan chunk, 64)
	p.wg.Go(func() {
		for {
			buf := make([]byte, 16<<10)
			n, _ := src.Read(buf)
			select {
			case chunks <- chunk{buf[:n], time.Now()}:
			case <-t.closed:
				return
			}
			if n == 0 {
				return
			}
		}
	})
	var free time.Time // when the line has sent what it has taken
	for {
		var c chunk
		select {
		case c = <-chunks:
		case <-t.closed:
			return
		}
		for first := true; first || len(c.data) > 0; first = false {
			var due time.Time
			size := len(c.data)
			p.set(func() {
				due = c.read.Add(p.delay)
				if p.rate > 0 {
					size = min(size, p.rate/100+1)
					if idle := time.Now().Add(-10 * time.Millisecond); free.Before(idle) {
						free = idle
					}
					if free = free.Add(time.Duration(size) * time.Second / time.Duration(p.rate)); free.After(due) {
						due = free
					}
				}
			})
			if !p.hold(t, due) || size == 0 {
				return
			}
			if _, err := dst.Write(c.data[:size]); err != nil {
				// The other direction ends the tunnel, once it has passed on what it holds.
				<-t.closed
				return
			}
			c.data = c.data[size:]
		}
	}
}

// hold waits until due and until the proxy is not frozen, unless t closes first.
func (p *Proxy) hold(t *tunnel, due time.Time) bool {
	if wait := time.Until(due); wait > 0 {
		select {
		case <-time.After(wait):
		case <-t.closed:
			return false
		}
	}
	var thawed chan struct{}
	p.set(func() { thawed = p.thawed })
	if thawed != nil {
		select {
		case <-thawed:
		case <-t.closed:
			return false
		}
	}
	return true
}
