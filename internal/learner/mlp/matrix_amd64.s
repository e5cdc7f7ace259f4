#include "textflag.h"

// ROW adds one element of a times the 16 of b in Y8 and Y9 to a row's sums.
#define ROW(element, left, right) \
	VBROADCASTSS element, Y10   \
	VFMADD231PS  Y8, Y10, left  \
	VFMADD231PS  Y9, Y10, right

#define STORE(left, right) \
	VMOVUPS left, (DI)    \
	VMOVUPS right, 32(DI) \
	LEAQ    (DI)(R8*4), DI

// func tile(c *float32, cDown int, a *float32, aDown, aAcross int, b *float32, bDown, k int)
TEXT ·tile(SB), NOSPLIT, $0-64
	MOVQ c+0(FP), DI
	MOVQ cDown+8(FP), R8
	MOVQ a+16(FP), SI
	MOVQ aDown+24(FP), R9
	MOVQ aAcross+32(FP), R10
	MOVQ b+40(FP), BX
	MOVQ bDown+48(FP), R11
	MOVQ k+56(FP), CX
	LEAQ (R9)(R9*2), R12

	VXORPS Y0, Y0, Y0
	VXORPS Y1, Y1, Y1
	VXORPS Y2, Y2, Y2
	VXORPS Y3, Y3, Y3
	VXORPS Y4, Y4, Y4
	VXORPS Y5, Y5, Y5
	VXORPS Y6, Y6, Y6
	VXORPS Y7, Y7, Y7

loop:
	VMOVUPS (BX), Y8
	VMOVUPS 32(BX), Y9
	ROW((SI), Y0, Y1)
	ROW((SI)(R9*4), Y2, Y3)
	ROW((SI)(R9*8), Y4, Y5)
	ROW((SI)(R12*4), Y6, Y7)
	LEAQ    (SI)(R10*4), SI
	LEAQ    (BX)(R11*4), BX
	DECQ    CX
	JNZ     loop

	STORE(Y0, Y1)
	STORE(Y2, Y3)
	STORE(Y4, Y5)
	STORE(Y6, Y7)
	VZEROUPPER
	RET
