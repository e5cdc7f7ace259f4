package edge

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/node"
)

const noteFormat = 1

// note is what a gateway tells the job's other gateways, in its member state.
type note struct {
	id     peer.ID
	Format int `json:"format"`
	// Devices is the setting. Arrival orders the gateways that have joined the
	// job, and is 0 until this one has.
	Devices int `json:"devices"`
	Arrival int `json:"arrival"`
	// Started says that it no longer waits for Config.MinDevices.
	Started   bool `json:"started"`
	Available int  `json:"available"`
	// Taken counts its seats in the version of Round.
	Round int `json:"round"`
	Taken int `json:"taken"`

	// The rest is for asynchronous jobs. Training says that it awaits reports, and
	// Pending counts those that no round has taken yet. Due asks all gateways to
	// offer to the round after Round.
	Training bool `json:"training,omitempty"`
	Pending  int  `json:"pending,omitempty"`
	Due      bool `json:"due,omitempty"`
}

// noteKey hashes the job's name, which may be longer than a key.
func noteKey(job string) string {
	sum := sha256.Sum256([]byte(job))
	return fmt.Sprintf("p2pnode/gateway/%x", sum[:16])
}

// notesOf returns the notes of the gateways other than self, in order of ID.
func notesOf(members []node.Member, key string, self peer.ID) []note {
	var notes []note
	for _, m := range members {
		n := note{id: m.ID}
		if data := m.State[key]; m.ID == self || data == nil || json.Unmarshal(data, &n) != nil || n.Format != noteFormat {
			continue
		}
		for _, count := range []*int{&n.Arrival, &n.Available, &n.Taken, &n.Pending} {
			*count = max(0, min(*count, maxDevices*maxVersions))
		}
		n.Available = min(n.Available, maxDevices)
		notes = append(notes, n)
	}
	return notes
}

// checkDevicesSetting returns an error if the own setting of Devices loses to another: that of
// the most gateways wins, and in a tie that of the one that joined first.
func checkDevicesSetting(own note, others []note) error {
	all := append([]note{own}, others...)
	held := map[int]int{}
	for _, n := range all {
		held[n.Devices]++
	}
	place := func(n note) int { return cmp.Or(n.Arrival, unlimited) }
	winner := slices.MinFunc(all, func(a, b note) int {
		return cmp.Or(held[b.Devices]-held[a.Devices], cmp.Compare(place(a), place(b)), cmp.Compare(a.id, b.id))
	})
	if winner.Devices == own.Devices {
		return nil
	}
	spell := func(devices int) string {
		if devices == 0 {
			return "not set"
		}
		return strconv.Itoa(devices)
	}
	return fmt.Errorf("%w: `devices` is %s here but %s on the gateway %s; give all of a job's gateways the same",
		federation.ErrMismatch, spell(own.Devices), spell(winner.Devices), winner.id)
}

func availableOf(own note, others []note) int {
	total := own.Available
	for _, n := range others {
		total += n.Available
	}
	return total
}

// quota is how many devices may train on the newest version at this gateway.
//
// The gateways' devices are laid end to end in order of peer ID, and the seats are
// spread evenly along that line from an offset that the round picks. So the shares
// add up exactly, each is within one of its proportion, and a gateway too small
// for a whole seat still gets its turns.
func quota(own note, others []note) int {
	if own.Devices == 0 {
		return unlimited
	}
	total, before, free := int64(availableOf(own, others)), int64(0), own.Devices
	for _, n := range others {
		if n.id < own.id {
			before += int64(n.Available)
		}
		// Shares move as devices come and go, but a seat is never taken back.
		if n.Round == own.Round {
			free -= n.Taken
		}
	}
	if total == 0 {
		return 0
	}
	seats := min(int64(own.Devices), total)
	draw := sha256.Sum256([]byte(strconv.Itoa(own.Round)))
	offset := int64(binary.BigEndian.Uint64(draw[:]) % uint64(total))
	upTo := func(devices int64) int64 { return (devices*seats + offset) / total }
	return max(0, min(free, int(upTo(before+int64(own.Available))-upTo(before))))
}

// bufferDue says whether the gateways of an asynchronous job should offer: when
// the job has buffer updates in all, or some and no more are coming. offered lists
// the trainers whose offers wait for the next round.
func bufferDue(own note, others []note, buffer int, offered []peer.ID) bool {
	reports, training := own.Pending, own.Training
	offered = slices.DeleteFunc(slices.Clone(offered), func(p peer.ID) bool { return p == own.id })
	ordinary := len(offered)
	for _, n := range others {
		waits := slices.Contains(offered, n.id)
		switch {
		case n.Round == own.Round && n.Due:
			return true
		case n.Round == own.Round || waits:
			reports, training = reports+n.Pending, training || n.Training
		default:
			training = true // its note is out of date, and the next will tell
		}
		if waits {
			ordinary--
		}
	}
	return reports > 0 && (reports+ordinary >= buffer || !training)
}
