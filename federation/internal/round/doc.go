// Package round decides, for one job on one peer, when a round starts, who is in it
// and which manifest it commits.
//
// A Machine does no I/O and reads no clock or randomness. The engine reports events
// through its methods, then calls Advance and carries out the Actions. Moving
// weights and storing them is left to the engine.
//
// # Why a round has one model
//
// Each round is single-decree Paxos among the seats of the last manifest's roster.
// An attempt is a ballot, and a manifest is a value. A trainer accepts a manifest once
// it has stored the model, and a manifest is chosen once a quorum has accepted it
// under one ballot. Trainers are handed only models that are chosen. So it is enough
// to show that once a manifest is chosen under some ballot, no higher ballot has another.
//
//  1. Before it makes a plan, a proposer gathers a quorum of promises to accept
//     nothing under a lower ballot. Any two quorums meet, so if a manifest is or will
//     be chosen under a lower ballot, a promise shows a vote under that ballot or a
//     higher one. The proposer then adopts the value of the highest, and sums nothing.
//
//  2. The first attempt needs no promises, as no ballot is lower. That holds only if
//     it is used once. It belongs to the seat that the last manifest picks, and a
//     process uses it only in rounds that its record shows no earlier one can have
//     reached.
//
//  3. A ballot that adopts has one value. One that sums can have several, since each
//     trainer takes the optimizer's step itself, and a user's strategy may give other
//     bits on another machine. At most one of them can be chosen. A proposer that
//     meets several waits for more promises until only one can have been, or until
//     every seat has answered and only lost votes leave it open.
//
//  4. A vote, a promise or a goodbye is on disk before it is sent: see Actions.Save.
//     The model is not, as that would cost a round more than all else. A peer that
//     has lost a model that it voted for, or the record of its votes, says so for the
//     rounds concerned, and counts there only if every seat answers. Any seat that
//     still has the value then shows it. If none has, it is gone from all of them, and
//     the round is run again. That is the one way in which a round gets a second model.
//
//  5. A goodbye shrinks the quorum, and peers may know of different goodbyes. Quorums
//     still meet, because a goodbye is a last answer to every ballot. It carries the
//     peer's last vote, and the seat is excused only where that vote would not have
//     changed the outcome. A peer that comes back starts a new term, and votes again
//     once a manifest seats it anew.
//
// Trainers that set MinPeers give up step 1 for the sake of going on. The comment in
// fork.go says what holds then. A secure job never runs a round again: see sealing.go.
//
// # Why an update counts at most once
//
// An offer names the round that it is for, and a plan sums only offers for its own.
// So the manifest of that round tells for good whether an offer counted, even one that
// was withdrawn. The engine offers an update to a later round only after it has read
// there that it did not.
package round
