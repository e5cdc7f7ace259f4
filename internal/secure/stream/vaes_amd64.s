#include "textflag.h"

// Reverses the bytes of a block, whose counter is kept little-endian.
DATA reverse<>+0(SB)/8, $0x08090a0b0c0d0e0f
DATA reverse<>+8(SB)/8, $0x0001020304050607
GLOBL reverse<>(SB), RODATA|NOPTR, $16

// What the two blocks of a register add to the first counter, and then at each step.
DATA steps<>+0(SB)/8, $0
DATA steps<>+8(SB)/8, $0
DATA steps<>+16(SB)/8, $1
DATA steps<>+24(SB)/8, $0
DATA steps<>+32(SB)/8, $2
DATA steps<>+40(SB)/8, $0
GLOBL steps<>(SB), RODATA|NOPTR, $48

// NEXTKEY turns the round key in X0 into the next, as FIPS 197 says, and stores it.
#define NEXTKEY(rcon, at) \
	VAESKEYGENASSIST $rcon, X0, X1; \
	VPSHUFD          $0xff, X1, X1; \
	VPSLLDQ          $4, X0, X2;    \
	VPXOR            X2, X0, X0;    \
	VPSLLDQ          $8, X0, X2;    \
	VPXOR            X2, X0, X0;    \
	VPXOR            X1, X0, X0;    \
	VMOVDQU          X0, at(AX)

// func expand(keys *roundKeys, key *[16]byte)
TEXT ·expand(SB), NOSPLIT, $0-16
	MOVQ    keys+0(FP), AX
	MOVQ    key+8(FP), BX
	VMOVDQU (BX), X0
	VMOVDQU X0, (AX)
	NEXTKEY(0x01, 16)
	NEXTKEY(0x02, 32)
	NEXTKEY(0x04, 48)
	NEXTKEY(0x08, 64)
	NEXTKEY(0x10, 80)
	NEXTKEY(0x20, 96)
	NEXTKEY(0x40, 112)
	NEXTKEY(0x80, 128)
	NEXTKEY(0x1b, 144)
	NEXTKEY(0x36, 160)
	RET

// Y0 to Y7 hold two blocks each. Y8 is the counters, Y9 their step, Y10 the reversal,
// Y11 the round key and Y12 the sign.
#define START(y) \
	VPSHUFB Y10, Y8, y; \
	VPADDQ  Y9, Y8, Y8; \
	VPXOR   Y11, y, y

#define ROUND(op, at) \
	VBROADCASTI128 at(AX), Y11; \
	op             Y11, Y0, Y0; \
	op             Y11, Y1, Y1; \
	op             Y11, Y2, Y2; \
	op             Y11, Y3, Y3; \
	op             Y11, Y4, Y4; \
	op             Y11, Y5, Y5; \
	op             Y11, Y6, Y6; \
	op             Y11, Y7, Y7

#define FINISH(y, at) \
	VPSIGND Y12, y, y;    \
	VPADDD  at(DI), y, y; \
	VMOVDQU y, at(DI)

// func addWide(keys *roundKeys, data []byte, block uint64, sign int32)
TEXT ·addWide(SB), NOSPLIT, $0-44
	MOVQ           keys+0(FP), AX
	MOVQ           data_base+8(FP), DI
	MOVQ           data_len+16(FP), CX
	VMOVQ          block+32(FP), X8
	VINSERTI128    $1, X8, Y8, Y8
	VPADDQ         steps<>+0(SB), Y8, Y8
	VBROADCASTI128 steps<>+32(SB), Y9
	VBROADCASTI128 reverse<>(SB), Y10
	MOVL           sign+40(FP), DX
	VMOVD          DX, X12
	VPBROADCASTD   X12, Y12

loop:
	VBROADCASTI128 (AX), Y11
	START(Y0)
	START(Y1)
	START(Y2)
	START(Y3)
	START(Y4)
	START(Y5)
	START(Y6)
	START(Y7)
	ROUND(VAESENC, 16)
	ROUND(VAESENC, 32)
	ROUND(VAESENC, 48)
	ROUND(VAESENC, 64)
	ROUND(VAESENC, 80)
	ROUND(VAESENC, 96)
	ROUND(VAESENC, 112)
	ROUND(VAESENC, 128)
	ROUND(VAESENC, 144)
	ROUND(VAESENCLAST, 160)
	FINISH(Y0, 0)
	FINISH(Y1, 32)
	FINISH(Y2, 64)
	FINISH(Y3, 96)
	FINISH(Y4, 128)
	FINISH(Y5, 160)
	FINISH(Y6, 192)
	FINISH(Y7, 224)
	ADDQ           $256, DI
	SUBQ           $256, CX
	JNZ            loop
	VZEROUPPER
	RET

// What the four blocks of a register add to the first counter, and then at each step.
DATA steps512<>+16(SB)/8, $1
DATA steps512<>+32(SB)/8, $2
DATA steps512<>+48(SB)/8, $3
DATA steps512<>+64(SB)/8, $4
GLOBL steps512<>(SB), RODATA|NOPTR, $80

// The registers are as above, with four blocks each. Z12 is all ones to subtract, and else
// zeros: to subtract is to add to the complement, and complement that.
#define START512(z) \
	VPSHUFB Z10, Z8, z; \
	VPADDQ  Z9, Z8, Z8; \
	VPXORQ  Z11, z, z

#define ROUND512(op, at) \
	VBROADCASTI32X4 at(AX), Z11; \
	op              Z11, Z0, Z0; \
	op              Z11, Z1, Z1; \
	op              Z11, Z2, Z2; \
	op              Z11, Z3, Z3; \
	op              Z11, Z4, Z4; \
	op              Z11, Z5, Z5; \
	op              Z11, Z6, Z6; \
	op              Z11, Z7, Z7

#define FINISH512(z, at) \
	VPXORQ    at(DI), Z12, Z13; \
	VPADDD    Z13, z, z;        \
	VPXORQ    Z12, z, z;        \
	VMOVDQU64 z, at(DI)

// func addWidest(keys *roundKeys, data []byte, block uint64, sign int32)
TEXT ·addWidest(SB), NOSPLIT, $0-44
	MOVQ            keys+0(FP), AX
	MOVQ            data_base+8(FP), DI
	MOVQ            data_len+16(FP), CX
	VMOVQ           block+32(FP), X8
	VSHUFI32X4      $0, Z8, Z8, Z8
	VPADDQ          steps512<>+0(SB), Z8, Z8
	VBROADCASTI32X4 steps512<>+64(SB), Z9
	VBROADCASTI32X4 reverse<>(SB), Z10
	MOVL            sign+40(FP), DX
	SARL            $1, DX
	VPBROADCASTD    DX, Z12

loop:
	VBROADCASTI32X4 (AX), Z11
	START512(Z0)
	START512(Z1)
	START512(Z2)
	START512(Z3)
	START512(Z4)
	START512(Z5)
	START512(Z6)
	START512(Z7)
	ROUND512(VAESENC, 16)
	ROUND512(VAESENC, 32)
	ROUND512(VAESENC, 48)
	ROUND512(VAESENC, 64)
	ROUND512(VAESENC, 80)
	ROUND512(VAESENC, 96)
	ROUND512(VAESENC, 112)
	ROUND512(VAESENC, 128)
	ROUND512(VAESENC, 144)
	ROUND512(VAESENCLAST, 160)
	FINISH512(Z0, 0)
	FINISH512(Z1, 64)
	FINISH512(Z2, 128)
	FINISH512(Z3, 192)
	FINISH512(Z4, 256)
	FINISH512(Z5, 320)
	FINISH512(Z6, 384)
	FINISH512(Z7, 448)
	ADDQ            $512, DI
	SUBQ            $512, CX
	JNZ             loop
	VZEROUPPER
	RET
