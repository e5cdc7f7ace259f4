// Package sim is a seeded simulation of whole jobs, and consists of tests alone.
// It drives the real round machines, trees and merge rule through loss, delay,
// reordering, crashes, freezes, goodbyes, damaged disks and partitions.
//
//	go test ./federation/internal/sim -run Seeds -seeds 10000
//	go test ./federation/internal/sim -run Seeds -seed 1234 -v   # replay, with a transcript
package sim
