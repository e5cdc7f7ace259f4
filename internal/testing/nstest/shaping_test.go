//go:build netns

package nstest

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// line is a site's way to the others, the same in each direction. The zero value is not slowed.
type line struct {
	megabits float64
	delay    time.Duration
	// loss is the share of its packets that are dropped at random.
	loss float64
}

// lineQueue is how long packets may wait for a line before more are dropped.
const lineQueue = 100 * time.Millisecond

type packet struct {
	data []byte
	due  time.Time
}

// wan joins machines by their lines. Not every kernel has netem, so each packet passes
// through this process, from one TUN device to another.
type wan struct {
	t    testing.TB
	into [256]atomic.Pointer[func([]byte)] // by the last byte of the address
	ends []*end
}

type end struct {
	*machine
	ip string
	// sent and received count the bytes that its line has delivered.
	sent, received atomic.Int64
}

// inside runs do on a thread in m's namespace. Sockets and devices that it opens stay there.
func (m *machine) inside(do func() error) {
	m.t.Helper()
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // and never unlocked, so the thread ends here
		space, err := os.Open("/proc/" + m.pid + "/ns/net")
		if err == nil {
			defer space.Close()
			if err = unix.Setns(int(space.Fd()), unix.CLONE_NEWNET); err == nil {
				err = do()
			}
		}
		done <- err
	}()
	if err := <-done; err != nil {
		m.t.Fatal(err)
	}
}

func (m *machine) tun() (device *os.File) {
	m.inside(func() error {
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		request, _ := unix.NewIfreq("wan")
		request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
		err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
		device = os.NewFile(uintptr(fd), "tun")
		return err
	})
	m.t.Cleanup(func() { device.Close() })
	return device
}

// add returns a new machine at the end of a line.
func (w *wan) add(l line) *end {
	e := &end{machine: newMachine(w.t), ip: fmt.Sprint("11.0.1.", len(w.ends)+1)}
	w.ends = append(w.ends, e)
	device := e.tun()
	e.sh("ip address add %s/24 dev wan; ip link set wan txqueuelen 10000 up", e.ip)
	seed := uint64(len(w.ends))
	w.into[len(w.ends)].Store(new(w.carry(l, 2*seed, func(data []byte) {
		e.received.Add(int64(len(data)))
		_, _ = device.Write(data)
	})))
	out := w.carry(l, 2*seed+1, func(data []byte) {
		const lastOfDestination = 19
		if into := w.into[data[lastOfDestination]].Load(); into != nil {
			e.sent.Add(int64(len(data)))
			(*into)(data)
		}
	})
	go func() {
		for buf := make([]byte, 2048); ; {
			n, err := device.Read(buf)
			if err != nil {
				return
			}
			if n >= 20 && buf[0]>>4 == 4 {
				out(append([]byte(nil), buf[:n]...))
			}
		}
	}()
	return e
}

// carry returns what takes packets into one direction of a line.
func (w *wan) carry(l line, seed uint64, deliver func([]byte)) func([]byte) {
	if l == (line{}) {
		return deliver
	}
	queue, ended := make(chan packet, 1<<16), make(chan struct{})
	w.t.Cleanup(func() { close(ended) }) // after those of the peers, which say their goodbyes
	go func() {
		for {
			select {
			case p := <-queue:
				time.Sleep(time.Until(p.due))
				deliver(p.data)
			case <-ended:
				return
			}
		}
	}()
	var mu sync.Mutex
	var free time.Time
	random := rand.New(rand.NewPCG(seed, 0))
	return func(data []byte) {
		mu.Lock()
		defer mu.Unlock()
		now := time.Now()
		if free.Sub(now) > lineQueue || random.Float64() < l.loss {
			return
		}
		if free.Before(now) {
			free = now
		}
		free = free.Add(time.Duration(float64(8*len(data)) / l.megabits * 1e3))
		select {
		case queue <- packet{data, free.Add(l.delay)}:
		default:
		}
	}
}

// plainTCP times size bytes from one end to another, on a connection that has left its slow start.
func plainTCP(t testing.TB, from, to *end, size int) time.Duration {
	var listener net.Listener
	var sender net.Conn
	to.inside(func() (err error) { listener, err = net.Listen("tcp", to.ip+":0"); return err })
	defer listener.Close()
	from.inside(func() (err error) { sender, err = net.Dial("tcp", listener.Addr().String()); return err })
	defer sender.Close()
	receiver, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer receiver.Close()
	var began time.Time
	for _, size := range []int{size / 8, size} {
		began = time.Now()
		go sender.Write(make([]byte, size)) //nolint:errcheck // The reader fails then.
		if _, err := io.CopyN(io.Discard, receiver, int64(size)); err != nil {
			t.Fatal(err)
		}
	}
	return time.Since(began)
}
