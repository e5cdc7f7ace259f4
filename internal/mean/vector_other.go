//go:build !amd64

package mean

func addVectors([]float64, Kind, []byte, float64) int { return 0 }

func storeVectors([]byte, Kind, []float64) int { return 0 }

func carryVectors([]uint64, uint64, uint64) (uint64, int) { return 0, 0 }

func wrapVectors([]byte, []byte, bool) int { return 0 }

func largestVectors([]float32, []float32) (float64, uint32, int) { return 0, 0, 0 }

func fixVectors([]int32, []float32, []float32, float64) int { return 0 }

func unfixVectors([]float32, []int32, []float32, float64) int { return 0 }
