package link

import (
	"slices"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/internal/wire"
)

func TestOnlyTheLastNewsOfEachOriginLeavesAndFarewellsFirst(t *testing.T) {
	l := &Link{}
	l.HoldNews("a", &wire.News{Links: 1}, time.Hour)
	l.SendNews("b", &wire.News{Links: 2})
	l.SendNews("c", &wire.News{Links: 3})
	l.SendFarewell("e", &wire.News{Links: 6})
	l.SendNews("a", &wire.News{Links: 4})
	l.DropNews("b")
	l.DropNews("c")
	l.DropNews("d")
	l.SendNews("c", &wire.News{Links: 5})
	var got []uint64
	for _, f := range l.out.take(nil) {
		got = append(got, f.GetNews().GetLinks())
	}
	if want := []uint64{6, 4, 5}; !slices.Equal(got, want) {
		t.Errorf("sent %v, want %v", got, want)
	}
}
