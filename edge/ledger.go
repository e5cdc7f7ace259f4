package edge

import (
	"crypto/rand"
	"math"
	mathrand "math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/p2pnode/p2pnode/weights"
)

const (
	none      = -1 // in place of a round
	unlimited = math.MaxInt
	// maxTransfers is for one device. It lets a retry pass a transfer that hangs.
	maxTransfers = 2
)

// device is all that is kept of one device, besides its ID. A device trains on
// ever newer versions, so a few round numbers say what it has done on each.
type device struct {
	seen time.Duration
	// seat is the round that it is selected for and has not yet reported on,
	// reported the last that it did, and passed one that it had no update for.
	seat, reported, passed int
	transfers              int8
	available              bool
}

// version is one round's model, as devices train on it.
type version struct {
	round int
	name  string
	model *weights.Model
	// quota is how many devices may train on it here. taken counts those that do
	// or did, and training those that still do.
	quota, taken, training int
	// sum is the running aggregate of the reports that have yet to be offered.
	// The gateway's summing lock guards it.
	sum     *weights.Sum
	reports int
}

// ledger tracks which devices are available, and which are selected for which
// version. It does no I/O, reads no clock and takes no lock.
type ledger struct {
	devices   map[string]*device
	available int
	versions  []*version // oldest first
	// salt is part of each version's name. It changes with a restart or a fork,
	// when who has reported is no longer known, so that no old report is taken.
	salt string
	// vacancy says that the newest version may have a seat for a device that idles.
	vacancy bool
	// selected is told of each device that is given a seat.
	selected func(*device)
}

func newLedger(selected func(*device)) *ledger {
	l := &ledger{devices: map[string]*device{}, selected: selected}
	l.restart()
	return l
}

// restart forgets every version, and returns how many reports are lost.
func (l *ledger) restart() (lost int) {
	lost = l.pending()
	l.versions, l.salt = nil, rand.Text()[:12]
	for _, d := range l.devices {
		d.seat, d.reported, d.passed = none, none, none
	}
	return lost
}

func (l *ledger) nameOf(round int) string { return strconv.Itoa(round) + "-" + l.salt }

func (l *ledger) newest() *version {
	if len(l.versions) == 0 {
		return nil
	}
	return l.versions[len(l.versions)-1]
}

func (l *ledger) find(match func(*version) bool) *version {
	if i := slices.IndexFunc(l.versions, match); i >= 0 {
		return l.versions[i]
	}
	return nil
}

func (l *ledger) named(name string) *version {
	return l.find(func(v *version) bool { return v.name == name })
}

func (l *ledger) of(round int) *version {
	return l.find(func(v *version) bool { return v.round == round })
}

// pending counts the reports that have yet to be offered.
func (l *ledger) pending() (n int) {
	for _, v := range l.versions {
		n += v.reports
	}
	return n
}

// training counts the selected devices that have yet to report.
func (l *ledger) training() (n int) {
	for _, v := range l.versions {
		n += v.training
	}
	return n
}

// open adds the newest version, with no seats yet. It drops the versions that are
// stale, unused or beyond the limit, and returns how many reports they held.
func (l *ledger) open(round int, model *weights.Model, staleness, limit int) (lost int) {
	before := l.pending()
	l.versions = append(l.versions, &version{round: round, name: l.nameOf(round), model: model})
	l.versions = slices.DeleteFunc(l.versions, func(v *version) bool { return round-v.round > staleness })
	l.dropUnused()
	l.versions = slices.Delete(l.versions, 0, max(len(l.versions)-limit, 0))
	for _, d := range l.devices {
		if d.seat < l.versions[0].round {
			d.seat = none
		}
	}
	return before - l.pending()
}

func (l *ledger) dropUnused() {
	newest := l.newest()
	l.versions = slices.DeleteFunc(l.versions, func(v *version) bool {
		return v != newest && v.training == 0 && v.reports == 0
	})
}

// touch notes that a device has called. It returns nil if there is no room for it.
func (l *ledger) touch(id string, now time.Duration) *device {
	d := l.devices[id]
	if d == nil {
		if len(l.devices) >= maxDevices {
			return nil
		}
		d = &device{seat: none, reported: none, passed: none}
		l.devices[id] = d
	}
	if !d.available {
		l.available++
	}
	d.seen, d.available = now, true
	return d
}

// retire takes a device for gone, and frees its seat for another.
func (l *ledger) retire(d *device) {
	if d.available {
		l.available--
	}
	d.available = false
	l.unseat(d)
}

func (l *ledger) unseat(d *device) {
	if v := l.of(d.seat); v != nil {
		v.taken--
		v.training--
		l.vacancy = true
	}
	d.seat = none
}

// expire retires the devices that have not called since a time. It forgets them
// once no version that they reported on could take their report again.
func (l *ledger) expire(since time.Duration) {
	for id, d := range l.devices {
		if d.transfers > 0 || d.seen >= since {
			continue
		}
		if l.retire(d); l.of(d.reported) == nil {
			delete(l.devices, id)
		}
	}
}

func (d *device) idles(v *version) bool {
	return d.available && d.seat == none && d.reported < v.round && d.passed != v.round
}

func (l *ledger) seat(d *device, v *version) {
	d.seat = v.round
	v.taken++
	v.training++
}

// place selects a device for the newest version, if it idles and a seat is free.
func (l *ledger) place(d *device) {
	if v := l.newest(); v != nil && v.taken < v.quota && d.idles(v) {
		l.seat(d, v)
		l.selected(d)
	}
}

// fill gives the newest version so many seats, and draws devices for the free ones.
func (l *ledger) fill(quota int) {
	v := l.newest()
	worthwhile := (l.vacancy || quota > v.quota) && v.taken < quota
	if v.quota, l.vacancy = quota, false; !worthwhile {
		return
	}
	var idle []*device
	for _, d := range l.devices {
		if d.idles(v) {
			idle = append(idle, d)
		}
	}
	mathrand.Shuffle(len(idle), func(i, j int) { idle[i], idle[j] = idle[j], idle[i] })
	for _, d := range idle[:min(len(idle), quota-v.taken)] {
		l.place(d)
	}
}

// judge says whether a device may report on the version of that name. It returns
// neither a version nor an error for a report that has already been taken.
func (l *ledger) judge(d *device, name string) (*version, error) {
	v := l.named(name)
	switch {
	case d.reported != none && name == l.nameOf(d.reported):
		return nil, nil
	case v == nil || v.round < d.reported:
		return nil, stale(name)
	case d.seat != v.round && v.taken >= v.quota:
		return nil, errNotSelected
	}
	return v, nil
}

// count enters a report that judge has allowed.
func (l *ledger) count(d *device, v *version) {
	if d.seat != v.round {
		l.unseat(d)
		l.seat(d, v)
	}
	d.seat, d.reported = none, v.round
	v.training--
	v.reports++
	l.place(d)
}

// freeSeat frees the seat of a device that has no usable update for a version.
func (l *ledger) freeSeat(d *device, v *version) {
	if d.passed = v.round; d.seat == v.round {
		l.unseat(d)
		l.place(d)
	}
}
