package codec

import (
	"encoding/binary"
	"math/bits"

	"lukechampine.com/blake3/guts"
)

// Block is the size of the pieces that can be hashed in any order. BLAKE3 is a
// binary tree, and as this is a power of two, each is one of its subtrees.
const Block = 256 << 10

// SumBlock hashes block i of some content. Only the last may be short.
func SumBlock(i int, data []byte) guts.Node { return subtree(int64(i)*Block, data) }

func subtree(at int64, data []byte) guts.Node {
	if len(data) <= guts.MaxSIMD*guts.ChunkSize {
		return guts.CompressSlice(data, &guts.IV, uint64(at/guts.ChunkSize), 0)
	}
	n := leftOf(len(data))
	return join(subtree(at, data[:n]), subtree(at+int64(n), data[n:]))
}

// SumBlocks gives what [Sum] does for the whole content, from all its blocks.
func SumBlocks(blocks []guts.Node) (h Hash) {
	root := merge(blocks)
	root.Flags |= guts.FlagRoot
	for i, word := range guts.ChainingValue(root) {
		binary.LittleEndian.PutUint32(h[4*i:], word)
	}
	return h
}

func merge(blocks []guts.Node) guts.Node {
	if len(blocks) == 1 {
		return blocks[0]
	}
	n := leftOf(len(blocks))
	return join(merge(blocks[:n]), merge(blocks[n:]))
}

// leftOf is the left branch's share of n: the largest power of two below it.
func leftOf(n int) int { return 1 << (bits.Len(uint(n-1)) - 1) }

func join(left, right guts.Node) guts.Node {
	return guts.ParentNode(guts.ChainingValue(left), guts.ChainingValue(right), &guts.IV, 0)
}
