package round

// Any trainer can end a job before its last round. The word spreads with the statuses, and
// lowers the last round of everyone who hears it, for good. A peer of the first release
// does not hear it, and sees the others leave.

// Finish makes the head the job's last round.
func (m *Machine) Finish() { m.endAt(m.head.Round) }

// Final is the round at which a trainer has ended the job, or 0.
func (m *Machine) Final() int { return m.me.Final }

func (m *Machine) endAt(round int) {
	if round > 0 && (m.me.Final == 0 || round < m.me.Final) {
		m.me.Final, m.unsaved = round, m.unsaved || m.me.Role == Trainer // any other may have halted for its disk
		m.tellAllIfCheap()
		m.lowerLast()
		m.listMissed()
	}
}

func (m *Machine) lowerLast() {
	if last := &m.me.Policy.Last; m.me.Final > 0 && (*last == 0 || *last > m.me.Final) {
		*last = m.me.Final
	}
}

// hearOfFinal takes up the word of any peer of this job.
func (m *Machine) hearOfFinal() {
	for _, s := range m.peers {
		if s.Final > 0 && m.head != nil && s.Head.JobID == m.head.JobID {
			m.endAt(s.Final)
		}
	}
	m.lowerLast()
}

// ended reports whether the round being decided is past the final one.
func (m *Machine) ended() bool { return m.me.Final > 0 && m.round() > m.me.Final }

// Over reports whether a trainer has ended the job, and no round is to come.
func (m *Machine) Over() bool { return m.ended() && m.accepted == nil && !m.Behind() }
