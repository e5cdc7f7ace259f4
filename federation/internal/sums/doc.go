// Package sums adds named numbers over the sites of one job, apart from its rounds.
//
// A Machine does no I/O and reads no clock. Its owner reports events through its
// methods, then calls Advance and carries out the Actions. Arithmetic is left to package
// lanes, cryptography to package secure, and members, messages and the disk to package
// service.
//
// Each caller reports to a leader, which is the first live trainer of the roster. The
// leader adds the parts, and hands out the result. It keeps nothing that safety rests on,
// so any site can take over. A caller repeats its report every beat, and the leader
// answers with whatever that caller still lacks, so any message may be lost.
//
// # Why a mask hides one vector only
//
// Masks are keyed by the hash of a plan, which covers the sum's Key and a nonce from each
// contributor. A site draws a nonce for each session, and again before it gives other
// numbers to a Key that it has given to before. With Noise, each call counts as other
// numbers, and its noise follows from the plan and a secret of the call.
//
// # Why one set of contributors is opened
//
// Where every site must contribute, there is one set. Otherwise each sum is single-decree
// Paxos among the roster, with a plan as the ballot and a sealed sum as the value.
//
//  1. A part comes with a promise, and a site that has voted sends its vote in place of a
//     part. The leader adds parts only if a majority has promised and none of it has voted.
//  2. Promises and votes are on disk before they are sent. A site keeps those of its
//     latest sum alone, and takes no part in an earlier one. One that has lost its record
//     takes no part in the sums of any round that it may have held.
//  3. No ballot is lower than the first attempt, so a promise to it need not last, as long
//     as it has one value. It belongs to the roster's first site, which must contribute to
//     it, does so only once, and has that on disk.
//  4. So at most one value is chosen. A site gives its shares only for that value, and it
//     takes the shares of a majority of the roster to remove the seals.
//
// A goodbye does not shrink this majority. In a job that is not secure it does, nothing is
// sealed, and nothing goes to disk.
//
// # Why corrected numbers do not give a second total
//
// A leader may hold all the parts of one plan by the time that it needs another. The two
// totals differ if a site has come back with other numbers. So each site records, before
// it sends a part, the latest sum that it has given to and a fingerprint of the numbers.
// Where that record does not rule out other numbers, it says so. A site that has already
// masked its numbers beside the earlier ones then fails its call, and does not mask again.
package sums
