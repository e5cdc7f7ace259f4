// Package quorum is the arithmetic of votes: how many it takes, and who counts.
// What a peer's status amounts to, and why these rules are safe, is left to
// package round.
package quorum

// Count is some votes, and how many it takes.
type Count struct{ Have, Need int }

// Reached reports whether there are enough.
func (c Count) Reached() bool { return c.Have >= c.Need }

// Majority is the least number that is more than half.
func Majority(of int) int { return of/2 + 1 }

// Seats is the answers of a roster to one question. A seat that is silent, or says
// no, is in Total alone.
type Seats struct {
	Total int
	// Yes counts the seats that agree and remember all their votes of this round.
	Yes int
	// Forgetful counts those that agree, but may have lost an earlier vote.
	Forgetful int
	// Excused counts those that have said goodbye, with a last vote that cannot
	// change the outcome.
	Excused int
	// Returned counts those that have said goodbye, and come back as newcomers who
	// agree. They may be among Excused too.
	Returned int
}

// Count asks for a majority of the seats that are not excused. Forgetful and
// returned seats count only where every seat answers, since no vote can hide then.
func (s Seats) Count() Count {
	left := s.Total - s.Excused
	switch answered := s.Yes + s.Forgetful; {
	case left == 0:
		return Count{s.Returned, Majority(s.Total)}
	case answered == left, answered+s.Returned == s.Total:
		return Count{left, Majority(left)}
	}
	return Count{s.Yes, Majority(left)}
}

// MayHaveChosen reports whether a value can have reached a quorum, given how many
// seats may have voted for it, and how many are still there and did not. Whoever
// else has been excused, a quorum outnumbers the latter.
func MayHaveChosen(perhapsFor, against int) bool { return perhapsFor > against }

// Rule is the strictest of the quorums that the live trainers ask for.
type Rule struct {
	// Majority says that some trainer keeps the default.
	Majority bool
	// Min is the largest fixed number that any asks for, or 0.
	Min int
}

// With adds the wish of one trainer: a fixed number, or 0 for a majority.
func (r Rule) With(minPeers int) Rule {
	return Rule{r.Majority || minPeers == 0, max(r.Min, minPeers)}
}

// AllowsForks reports whether fewer than a majority may be enough.
func (r Rule) AllowsForks() bool { return !r.Majority && r.Min > 0 }

// Count applies the rule to the number of trainers that agree, seated or not, and
// the count of the seats.
func (r Rule) Count(trainers int, seats Count) Count {
	if fixed := (Count{trainers, r.Min}); r.AllowsForks() || !fixed.Reached() {
		return fixed
	}
	return seats
}
