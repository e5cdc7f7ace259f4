//go:build !amd64

package mean

func addVectors([]float64, Kind, []byte, float64) int { return 0 }

func storeVectors([]byte, Kind, []float64) int { return 0 }

func carryVectors([]uint64, uint64, uint64) (uint64, int) { return 0, 0 }
