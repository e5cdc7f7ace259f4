package transport

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
)

// halted is a line that carries nothing until it is released.
type halted struct {
	net.Conn
	released chan struct{}
}

func (h halted) Write(p []byte) (int, error) {
	<-h.released
	return h.Conn.Write(p)
}

func TestWeightsWaitWithTheirWriterWhileTheLineIsBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		line := halted{near, make(chan struct{})}
		counted := &backlog{Conn: line}
		muxed, err1 := newYamux(farWindow).NewConn(counted, false, &network.NullScope{})
		other, err2 := newYamux(farWindow).NewConn(far, true, &network.NullScope{})
		if err := errors.Join(err1, err2); err != nil {
			t.Fatal(err)
		}
		defer other.Close()
		defer muxed.Close()
		conn := patientConn{muxed, counted}
		open := func() network.MuxedStream {
			s, err := conn.OpenStream(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			_ = s.SetDeadline(time.Now().Add(time.Second))
			return s
		}
		first, second, chunk := open(), open(), make([]byte, 64<<10)
		queued := 0
		for range maxBacklog / len(chunk) {
			n, _ := first.Write(chunk)
			queued += n
		}
		if n, err := second.Write(chunk); queued != maxBacklog || n > 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("behind %d bytes, %d more are queued: %v", queued, n, err)
		}
		if _, err := open().Write([]byte("a vote")); err != nil {
			t.Errorf("a small write gives %v", err)
		}

		close(line.released)
		const rest = 8 << 20
		_ = first.SetDeadline(time.Time{})
		go first.Write(make([]byte, rest)) //nolint:errcheck // The reader fails then.
		s, err := other.AcceptStream()
		if err == nil {
			_, err = io.CopyN(io.Discard, s, int64(queued+rest))
		}
		if synctest.Wait(); err != nil || counted.bytes.Load() != 0 {
			t.Errorf("%d bytes are left in the backlog: %v", counted.bytes.Load(), err)
		}
	})
}
