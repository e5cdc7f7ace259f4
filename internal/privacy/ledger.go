package privacy

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/p2pnode/p2pnode/internal/disk"
)

const (
	ledgerName    = "privacy.json"
	ledgerVersion = 1
)

// ErrSpent means that a job has taken all its steps, or that the budget has no room for it.
var ErrSpent = errors.New("the privacy budget is spent")

// An Entry is one job in a ledger.
type Entry struct {
	Job   string `json:"job"`
	JobID string `json:"job_id"`
	// Cohort names the people whose rows the job uses.
	Cohort string `json:"cohort,omitempty"`
	// Epsilon and Delta hold for all the Steps, with that Noise, Rate and those Colluders.
	Epsilon   float64 `json:"epsilon"`
	Delta     float64 `json:"delta"`
	Noise     float64 `json:"noise"`
	Rate      float64 `json:"sampling_rate"`
	Steps     int     `json:"steps"`
	Colluders int     `json:"colluders"`

	// Taken counts the steps that the site may have given to. The latest are the first Sums
	// after the round whose manifest is Base.
	Taken int    `json:"taken"`
	Base  string `json:"base,omitempty"`
	Sums  int    `json:"sums,omitempty"`
}

// Spent is the ε of the steps that were taken.
func (e Entry) Spent() float64 {
	last.Lock()
	defer last.Unlock()
	if last.of != e {
		last.of, last.spent = e, min(Epsilon(e.Noise, e.Rate, e.Taken, e.Delta), e.Epsilon)
	}
	return last.spent
}

// last spares the accountant those who ask for a status again and again.
var last struct {
	sync.Mutex
	of    Entry
	spent float64
}

// A Ledger is the file in a peer's folder that lists the private jobs which the site has
// joined. Nothing is ever taken out of it.
type Ledger struct {
	path string
	mu   *sync.Mutex
}

// locks has a mutex for each ledger. Between processes, the lock on the folder does that.
var locks sync.Map

// LedgerIn returns that of a peer's folder.
func LedgerIn(dir string) Ledger {
	mu, _ := locks.LoadOrStore(dir, &sync.Mutex{})
	return Ledger{filepath.Join(dir, ledgerName), mu.(*sync.Mutex)}
}

// Entries is a ledger's content, oldest first.
type Entries []Entry

type ledgerFile struct {
	Version int     `json:"version"`
	Jobs    Entries `json:"jobs"`
}

// Read returns no entries for a ledger that has never been written.
func (l Ledger) Read() (Entries, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.read()
}

func (l Ledger) read() (Entries, error) {
	data, err := os.ReadFile(l.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var f ledgerFile
	if err := json.Unmarshal(data, &f); err != nil || f.Version != ledgerVersion || slices.ContainsFunc(f.Jobs, Entry.malformed) {
		return nil, fmt.Errorf("%s, the ledger of what this site has spent of its rows' privacy, is damaged or from a later release; repair it, or upgrade", l.path)
	}
	return f.Jobs, nil
}

func (e Entry) malformed() bool {
	return e.Epsilon <= 0 || e.Delta < MinDelta || e.Delta > MaxDelta || e.Noise < minNoise || e.Noise > maxNoise ||
		e.Rate < MinRate || e.Rate > 1 || e.Steps > MaxSteps || e.Taken < 0 || e.Taken > e.Steps
}

// Find returns the place of a job, or -1.
func (all Entries) Find(job, id string) int {
	return slices.IndexFunc(all, func(e Entry) bool { return e.Job == job && e.JobID == id })
}

// Has reports whether a job of that name has taken a step.
func (all Entries) Has(job string) bool {
	return slices.ContainsFunc(all, func(e Entry) bool { return e.Job == job && e.Taken > 0 })
}

// Total adds up a cohort's jobs. One that has taken a step counts in full, since whoever
// stopped it early may have done so for what they saw. Unlike a tighter rule, a plain sum
// also holds where each job was chosen in the light of the last. A job that names no cohort
// may be of anyone's rows, so it overlaps every other.
func (all Entries) Total(cohort string) (epsilon, delta float64) {
	for _, e := range all {
		if (e.Cohort == cohort || e.Cohort == "" || cohort == "") && e.Taken > 0 {
			epsilon, delta = epsilon+e.Epsilon, delta+e.Delta
		}
	}
	return epsilon, delta
}

// Afford refuses a job that would take its cohort past the budget. A budget of 0 is none.
func (all Entries) Afford(job Entry, budget float64) error {
	const rounding = 1e-9 // so that 0.1 and 0.2 fit into 0.3
	if used, _ := all.Total(job.Cohort); budget > 0 && job.Taken == 0 && used+job.Epsilon > budget+rounding {
		return fmt.Errorf("%w: the study's budget is %v, earlier jobs at this site have used %.6g, and `epsilon` is %v; "+
			"lower that. Jobs count apart only if each names another `cohort` of people", ErrSpent, budget, used, job.Epsilon)
	}
	return nil
}

// Enter adds a job that is new to the ledger, with no step taken.
func (l Ledger) Enter(job Entry, budget float64) error {
	return l.change(job, budget, func(*Entry) error { return nil })
}

// Charge counts the sum with the given number after a round, and returns once that is on
// stable storage. A sum is opened at most once, so calling it again costs nothing. Sums
// are called in their order.
func (l Ledger) Charge(job Entry, budget float64, base string, sum int) error {
	return l.change(job, budget, func(e *Entry) error {
		switch {
		case e.Base == base && sum < e.Sums:
		case e.Taken == e.Steps:
			return fmt.Errorf("%w: job %q has taken its %d steps; to go on, start another job, whose ε is added to this one's", ErrSpent, e.Job, e.Steps)
		default:
			e.Taken, e.Base, e.Sums = e.Taken+1, base, sum+1
		}
		return nil
	})
}

func (l Ledger) change(job Entry, budget float64, edit func(*Entry) error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	all, err := l.read()
	if err != nil {
		return err
	}
	at := all.Find(job.Job, job.JobID)
	if at < 0 {
		at, all = len(all), append(all, job)
	}
	e := &all[at]
	if job.Taken, job.Base, job.Sums = e.Taken, e.Base, e.Sums; job.Taken > 0 && job != *e {
		return fmt.Errorf("%s has job %q with the `cohort` %q and other settings than it has now; give it those that it began with", l.path, e.Job, e.Cohort)
	}
	*e = job
	if err := all.Afford(job, budget); err != nil {
		return err
	}
	if err := edit(e); err != nil {
		return err
	}
	// Also if nothing has changed: the last write may not have been synced.
	data, err := json.MarshalIndent(ledgerFile{ledgerVersion, all}, "", "  ")
	if err != nil {
		return err
	}
	return disk.WriteFile(l.path, append(data, '\n'), 0o600)
}
