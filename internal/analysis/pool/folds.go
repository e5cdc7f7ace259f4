package pool

import "math/rand/v2"

// Folds deals a site's rows into k folds, at random and yet alike in every run, so that a
// site that restarts repeats its sums. Each of the classes, which the outcome indexes,
// is spread evenly. With no classes the outcome is a quantity.
func Folds(outcome []float64, classes, k int, seed uint64) []uint8 {
	random := rand.New(rand.NewPCG(seed, uint64(len(outcome))))
	byClass := make([][]int, max(classes, 1))
	for _, row := range random.Perm(len(outcome)) {
		class := 0
		if classes > 0 {
			class = int(outcome[row])
		}
		byClass[class] = append(byClass[class], row)
	}
	folds, next := make([]uint8, len(outcome)), random.IntN(k)
	for _, rows := range byClass {
		for _, row := range rows {
			folds[row], next = uint8(next), (next+1)%k
		}
	}
	return folds
}
