package quorum

import "testing"

func TestSeats(t *testing.T) {
	for name, c := range map[string]struct {
		Seats
		reached bool
	}{
		"half is too few":                     {Seats{Total: 4, Yes: 2}, false},
		"more than half":                      {Seats{Total: 5, Yes: 3}, true},
		"goodbyes shrink it":                  {Seats{Total: 5, Yes: 1, Excused: 4}, true},
		"a lost vote does not count":          {Seats{Total: 3, Yes: 1, Forgetful: 1}, false},
		"unless every seat answers":           {Seats{Total: 3, Forgetful: 3}, true},
		"one who came back does not count":    {Seats{Total: 3, Yes: 1, Returned: 1}, false},
		"unless all have left, and most come": {Seats{Total: 3, Excused: 3, Returned: 2}, true},
		"all have left, and one comes back":   {Seats{Total: 3, Excused: 3, Returned: 1}, false},
	} {
		if got := c.Count(); got.Reached() != c.reached {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

// Each seat is in one quorum or excused from it, or neither. Two quorums must share a
// seat that votes in one, and votes in or is excused from the other.
func TestAnyTwoQuorumsMeet(t *testing.T) {
	const total, patterns = 5, 3 * 3 * 3 * 3 * 3
	const yes, excused = 1, 2
	var quorums [][total]int
	for pattern := range patterns {
		var answers [total]int
		var of [3]int
		for i := range answers {
			answers[i], pattern = pattern%3, pattern/3
			of[answers[i]]++
		}
		if (Seats{Total: total, Yes: of[yes], Excused: of[excused]}).Count().Reached() {
			quorums = append(quorums, answers)
		}
	}
	if len(quorums) < 16 {
		t.Fatalf("only %d quorums were found", len(quorums))
	}
	for _, a := range quorums {
		for _, b := range quorums {
			meet := false
			for i := range total {
				meet = meet || a[i] == yes && b[i] != 0 || b[i] == yes && a[i] != 0
			}
			if !meet {
				t.Fatalf("%v and %v do not meet", a, b)
			}
		}
	}
}

func TestTheStrictestRuleHolds(t *testing.T) {
	minority := Count{1, 3}
	if rule := (Rule{}).With(1); !rule.Count(1, minority).Reached() || rule.With(0).Count(1, minority).Reached() || rule.With(2).Count(1, minority).Reached() {
		t.Error("a quorum of one holds beside a stricter wish, or not even alone")
	}
	if (Rule{}).With(0).With(4).Count(3, Count{3, 3}).Reached() {
		t.Error("a majority is enough although one trainer asks for more")
	}
}
