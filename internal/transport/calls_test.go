package transport

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"
)

func socketPair(t *testing.T) (a, b *net.TCPConn) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	if a, err = net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr)); err != nil {
		t.Fatal(err)
	}
	if b, err = l.AcceptTCP(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = a.Close(), b.Close() })
	return a, b
}

func TestSystemCallsMoveMoreThanASocketHolds(t *testing.T) {
	a, b := socketPair(t)
	want := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	written := make(chan int)
	go func() {
		n, _ := systemCalls(a).Write(want)
		_ = a.Close()
		written <- n
	}()
	got, err := io.ReadAll(systemCalls(b))
	if n := <-written; err != nil || n != len(want) || !bytes.Equal(got, want) {
		t.Fatalf("wrote %d bytes of %d, and read %d: %v", n, len(want), len(got), err)
	}
}

func TestSystemCallsFailAsASocketDoes(t *testing.T) {
	a, b := socketPair(t)
	calls, buf := systemCalls(a), make([]byte, 64<<20)
	_ = a.SetDeadline(time.Now().Add(10 * time.Millisecond))
	if _, err := calls.Read(buf); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a read of nothing gives %v", err)
	}
	_ = a.SetDeadline(time.Now().Add(10 * time.Millisecond))
	if n, err := calls.Write(buf); n == len(buf) || !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a write to a peer that does not read gives %d and %v", n, err)
	}
	_, _, _ = a.SetDeadline(time.Time{}), b.SetLinger(0), b.Close()
	if _, err := calls.Read(buf); err == nil || errors.Is(err, io.EOF) {
		t.Errorf("a read after a reset gives %v", err)
	}
	if _, err := calls.Write(buf); err == nil {
		t.Error("a write after a reset succeeds")
	}
	_ = a.Close()
	if _, err := calls.Read(buf); !errors.Is(err, net.ErrClosed) {
		t.Errorf("a read after Close gives %v", err)
	}
}
