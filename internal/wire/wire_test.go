package wire

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"
)

func identity(t testing.TB) (crypto.PrivKey, peer.ID) {
	key, _, err := crypto.GenerateEd25519Key(rand.NewChaCha8([32]byte{}))
	if err != nil {
		t.Fatal(err)
	}
	id, _ := peer.IDFromPrivateKey(key)
	return key, id
}

// FuzzRead takes a link's bytes through every decoder that they can reach.
func FuzzRead(f *testing.F) {
	key, id := identity(f)
	announcement, _ := Sign(key, &Announcement{Peer: []byte(id), Role: "r", Commands: []string{"c"}, State: map[string][]byte{"k": {1}}})
	envelope, _ := Sign(key, &Envelope{Origin: []byte(id), Seq: 1, Slot: 3, Messages: []*Message{
		{Kind: &Message_Request{Request: &Request{Command: "c", Args: [][]byte{{1}}, Weights: &Parcel{Size: 9}}}},
		{Kind: &Message_Reply{Reply: &Reply{Call: 1, Error: "\x1b[2J"}}},
	}})
	var all []byte
	for _, kind := range []isFrame_Kind{
		&Frame_Hello{&Hello{MinVersion: 1, MaxVersion: 1, Network: "n", Nonce: make([]byte, 32)}},
		&Frame_Ready{&Ready{Digest: &Digest{Entries: []*Digest_Entry{{Peer: []byte(id), Epoch: 1}}}}},
		&Frame_Goodbye{&Goodbye{Reason: "a\nb\u202e"}},
		&Frame_News{&News{Announcement: announcement}},
		&Frame_Copy{&Copy{Id: 1, Envelope: envelope, Ttl: 2}},
		&Frame_Copy{&Copy{}},
		&Frame_Acks{&Acks{Done: []uint64{1, 1 << 60}}},
	} {
		one, _ := Append(nil, &Frame{Kind: kind})
		f.Add(one)
		f.Add(one[:len(one)-1])
		all = append(all, one...)
	}
	f.Add(all)
	f.Add(bytes.Repeat([]byte{0xff}, 12))

	f.Fuzz(func(t *testing.T, data []byte) {
		// Read counts the parts of large messages only, which fuzzing seldom makes.
		if count := parts(data, new(Frame).ProtoReflect().Descriptor()); count > len(data)/2 {
			t.Fatalf("%d parts in %d bytes", count, len(data))
		}
		r := bytes.NewReader(data)
		for frame := new(Frame); Read(r, frame, MaxFrame) == nil; {
			again := new(Frame)
			if encoded, err := Append(nil, frame); err != nil || Read(bytes.NewReader(encoded), again, 2*MaxFrame) != nil || !proto.Equal(frame, again) {
				t.Fatalf("%v came back as %v", frame, again)
			}
			if text := Text(frame.GetGoodbye().GetReason()); strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
				t.Fatalf("%q does not print", text)
			}
			signed := frame.GetCopy().GetEnvelope()
			if e, err := signed.Envelope(); err == nil {
				if e.Slot >= MaxSlots || uint(e.Lane) >= uint(Lanes) {
					t.Fatalf("accepted %v", e)
				}
				if signed.Verify(id, e) && !bytes.Equal(signed.Body, envelope.Body) {
					t.Fatalf("a false signature passed for %v", e)
				}
			}
			signed = frame.GetNews().GetAnnouncement()
			if a, err := signed.Announcement(); err == nil {
				if Text(a.Role) != a.Role {
					t.Fatalf("accepted the role %q", a.Role)
				}
				if signed.Verify(peer.ID(a.Peer), a) && !bytes.Equal(signed.Body, announcement.Body) {
					t.Fatalf("a false signature passed for %v", a)
				}
			}
		}
	})
}

func TestReadStopsAtTheLimitAndAtTheEnd(t *testing.T) {
	data, _ := Append(nil, &Fetch{Ticket: make([]byte, 100)})
	r := bytes.NewReader(append(data, "rest"...))
	if err := Read(r, new(Fetch), 100); !errors.Is(err, ErrMalformed) || r.Len() != len(data)+3 {
		t.Errorf("a message over the limit gave %v, and left %d bytes", err, r.Len())
	}
	r.Reset(append(data, "rest"...))
	if err := Read(struct{ io.Reader }{r}, new(Fetch), 200); err != nil || r.Len() != len("rest") {
		t.Errorf("got %v, with %d bytes left", err, r.Len())
	}
}

func TestAMessageOfTooManyPartsIsRefusedBeforeItIsDecoded(t *testing.T) {
	entries := make([]*Digest_Entry, maxParts)
	for i := range entries {
		entries[i] = new(Digest_Entry)
	}
	data, _ := Append(nil, &Frame{Kind: &Frame_Digest{&Digest{Entries: entries}}})
	if f := new(Frame); !errors.Is(Read(bytes.NewReader(data), f, MaxFrame), ErrMalformed) || f.Kind != nil {
		t.Errorf("%d entries were decoded", len(f.GetDigest().GetEntries()))
	}
}

func TestASignatureHoldsForOneKindOfMessage(t *testing.T) {
	key, id := identity(t)
	signed, err := Sign(key, &Announcement{Peer: []byte(id)})
	if err != nil || !signed.Verify(id, &Announcement{}) || signed.Verify(id, &Envelope{}) || signed.Verify("", &Announcement{}) {
		t.Errorf("the signature is not bound to its type and its peer: %v", err)
	}
}
