package secure

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"math/bits"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/p2pnode/p2pnode/internal/mean"
)

func attempt(holders, contributors int) (*Attempt, []*Party) {
	a, parties := &Attempt{}, make([]*Party, holders)
	for i := range a.ID {
		a.ID[i] = byte(i)
	}
	for i := range parties {
		parties[i] = NewParty(PrivateKey(bytes.Repeat([]byte{byte(i + 1)}, 32)))
		a.Holders = append(a.Holders, parties[i].Public)
	}
	a.Contributors = a.Holders[:contributors]
	return a, parties
}

func lanes(m Mask) []uint32 {
	v := make([]uint32, 6)
	m.Apply(mean.Bytes(v), 0, 4)
	return v
}

// The vectors come from testdata/vectors.py.
func TestVectors(t *testing.T) {
	var want struct {
		Public                       []string
		Masks                        [][]uint32
		Sealers                      []int
		Envelopes, Seeds, Salt, Veil string
		Unseal, Unveil               []uint32
	}
	if err := json.Unmarshal(must(os.ReadFile("testdata/vectors.json")), &want); err != nil {
		t.Fatal(err)
	}
	a, parties := attempt(7, 6)
	envelopes, shares := must(hex.DecodeString(want.Envelopes)), map[int][]byte{}
	for i, p := range parties {
		if hex.EncodeToString(p.Public[:]) != want.Public[i] {
			t.Errorf("key %d differs", i)
		}
		if i%2 == 0 {
			shares[i] = must(a.Shares(p, envelopes))
		}
	}
	for i, p := range parties[:6] {
		if got := lanes(must(a.Masks(p, "vector"))); !slices.Equal(got, want.Masks[i]) {
			t.Errorf("mask %d is %v, want %v", i, got, want.Masks[i])
		}
		if got := lanes(must(a.Unveil(p, must(hex.DecodeString(want.Veil))))); !slices.Equal(got, want.Unveil) {
			t.Errorf("contributor %d unveils with %v, want %v", i, got, want.Unveil)
		}
	}
	seeds := must(a.Combine(shares))
	if salt := a.Salt(seeds); !slices.Equal(a.Sealers(), want.Sealers) || hex.EncodeToString(seeds) != want.Seeds || hex.EncodeToString(salt[:]) != want.Salt {
		t.Errorf("got the sealers %v, the seeds %x and the salt %x", a.Sealers(), seeds, salt)
	}
	if got := lanes(must(a.Unseal(seeds, envelopes))); !slices.Equal(got, want.Unseal) {
		t.Errorf("the seals come off with %v, want %v", got, want.Unseal)
	}
}

func TestAMajorityOpensASumAndNoFewer(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for _, size := range [][2]int{{3, 3}, {4, 3}, {5, 5}, {8, 5}, {12, 12}, {40, 21}} {
		a, parties := attempt(size[0], size[1])
		envelopes := make([]byte, a.EnvelopesSize())
		var masks, seals Mask
		for _, p := range parties[:size[1]] {
			masks, seals = append(masks, must(a.Masks(p, ""))...), append(seals, must(a.Seal(p, envelopes, random))...)
		}
		if slices.Max(lanes(masks)) != 0 || slices.Min(lanes(seals)) == 0 {
			t.Fatalf("%v: the masks add up to %v, and the seals to %v", size, lanes(masks), lanes(seals))
		}
		shares := map[int][]byte{}
		for _, holder := range rand.New(random).Perm(size[0])[:size[0]/2+1] {
			if _, err := a.Combine(shares); err == nil {
				t.Fatalf("%v: %d shares give the seeds", size, len(shares))
			}
			shares[holder] = must(a.Shares(parties[holder], envelopes))
		}
		seeds := must(a.Combine(shares))
		if got := lanes(append(seals, must(a.Unseal(seeds, envelopes))...)); slices.Max(got) != 0 {
			t.Errorf("%v: %v is left", size, got)
		}
		if seeds[0]++; func() bool { _, err := a.Unseal(seeds, envelopes); return err == nil }() {
			t.Errorf("%v: a wrong seed is taken", size)
		}
	}
}

// If the others fell apart, the coalition could unmask the sum of each group.
func TestNoMinorityCutsTheOthersApart(t *testing.T) {
	for holders := 3; holders <= 13; holders++ {
		all, _ := attempt(holders, holders)
		for n := 2; n <= holders; n++ {
			a, partners := Attempt{Holders: all.Holders, Contributors: all.Holders[:n]}, make([]uint, n)
			for i := range n {
				for _, j := range a.partners(i) {
					partners[i] |= 1 << j
				}
			}
			for honest := uint(1); honest < 1<<n; honest++ {
				reached := honest & -honest
				for range n {
					for i := range n {
						reached |= reached >> i & 1 * partners[i] & honest
					}
				}
				if 2*(n-bits.OnesCount(honest)) <= holders && reached != honest {
					t.Fatalf("%d of %d contribute: %b fall apart", n, holders, honest)
				}
			}
		}
	}
}

func TestEachAttemptAndStepHasOtherMasks(t *testing.T) {
	a, parties := attempt(3, 3)
	first, otherStep := lanes(must(a.Masks(parties[0], "a"))), lanes(must(a.Masks(parties[0], "b")))
	if a.ID[31]++; slices.Equal(first, otherStep) || slices.Equal(first, lanes(must(a.Masks(parties[0], "a")))) {
		t.Error("a mask is used twice")
	}
}

func TestABoxOpensOnlyAsItWasMeant(t *testing.T) {
	_, p := attempt(3, 3)
	box := must(p[0].Box(p[1].Public, []byte("here"), []byte("secret"), rand.NewChaCha8([32]byte{})))
	if got := must(p[1].Unbox(p[0].Public, []byte("here"), box)); string(got) != "secret" {
		t.Errorf("got %q", got)
	}
	for name, try := range map[string]func() ([]byte, error){
		"another reader":  func() ([]byte, error) { return p[2].Unbox(p[0].Public, []byte("here"), box) },
		"sent back":       func() ([]byte, error) { return p[0].Unbox(p[1].Public, []byte("here"), box) },
		"another context": func() ([]byte, error) { return p[1].Unbox(p[0].Public, []byte("there"), box) },
		"cut short":       func() ([]byte, error) { return p[1].Unbox(p[0].Public, []byte("here"), box[:5]) },
		"a key of zeros":  func() ([]byte, error) { return p[1].Unbox(PublicKey{}, []byte("here"), box) },
	} {
		if _, err := try(); err == nil {
			t.Errorf("%s: it opens", name)
		}
	}
}
