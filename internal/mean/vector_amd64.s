#include "textflag.h"

// ADD8 adds the weight in Y7 times the eight float32 in Y0 to the sums at DI. It
// rounds the product before the addition, as the portable code does.
#define ADD8 \
	VEXTRACTF128 $1, Y0, X1     \
	VCVTPS2PD    X0, Y0         \
	VCVTPS2PD    X1, Y1         \
	VMULPD       Y7, Y0, Y0     \
	VMULPD       Y7, Y1, Y1     \
	VADDPD       (DI), Y0, Y0   \
	VADDPD       32(DI), Y1, Y1 \
	VMOVUPD      Y0, (DI)       \
	VMOVUPD      Y1, 32(DI)     \
	ADDQ         $64, DI

// func addF32(sum *float64, src *byte, n int, weight float64)
TEXT ·addF32(SB), NOSPLIT, $0-32
	MOVQ         sum+0(FP), DI
	MOVQ         src+8(FP), SI
	MOVQ         n+16(FP), CX
	VBROADCASTSD weight+24(FP), Y7

loop:
	VMOVUPS (SI), Y0
	ADD8
	ADDQ    $32, SI
	SUBQ    $8, CX
	JNZ     loop
	VZEROUPPER
	RET

// func addBF16(sum *float64, src *byte, n int, weight float64)
TEXT ·addBF16(SB), NOSPLIT, $0-32
	MOVQ         sum+0(FP), DI
	MOVQ         src+8(FP), SI
	MOVQ         n+16(FP), CX
	VBROADCASTSD weight+24(FP), Y7

loop:
	VPMOVZXWD (SI), Y0
	VPSLLD    $16, Y0, Y0
	ADD8
	ADDQ      $16, SI
	SUBQ      $8, CX
	JNZ       loop
	VZEROUPPER
	RET

// func addF16(sum *float64, src *byte, n int, weight float64)
TEXT ·addF16(SB), NOSPLIT, $0-32
	MOVQ         sum+0(FP), DI
	MOVQ         src+8(FP), SI
	MOVQ         n+16(FP), CX
	VBROADCASTSD weight+24(FP), Y7

loop:
	VCVTPH2PS (SI), Y0
	ADD8
	ADDQ      $16, SI
	SUBQ      $8, CX
	JNZ       loop
	VZEROUPPER
	RET

// func storeF16(dst *byte, values *float64, n int)
TEXT ·storeF16(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ values+8(FP), SI
	MOVQ n+16(FP), CX

loop:
	VCVTPD2PSY  (SI), X0
	VCVTPD2PSY  32(SI), X1
	VINSERTF128 $1, X1, Y0, Y0
	VCVTPS2PH   $0, Y0, (DI)   // to nearest, ties to even
	ADDQ        $64, SI
	ADDQ        $16, DI
	SUBQ        $8, CX
	JNZ         loop
	VZEROUPPER
	RET

// func storeF32(dst *byte, values *float64, n int)
TEXT ·storeF32(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ values+8(FP), SI
	MOVQ n+16(FP), CX

loop:
	VCVTPD2PSY (SI), X0
	VCVTPD2PSY 32(SI), X1
	VMOVUPS    X0, (DI)
	VMOVUPS    X1, 16(DI)
	ADDQ       $64, SI
	ADDQ       $32, DI
	SUBQ       $8, CX
	JNZ        loop
	VZEROUPPER
	RET

// CARRY4 adds the ones in Y7 to the exponents, masked by Y6, of four words, and
// gathers the sums' bits in Y0.
#define CARRY4(at) \
	VPAND  at(SI), Y6, Y1 \
	VPADDQ Y7, Y1, Y1     \
	VPOR   Y1, Y0, Y0

// func carries(words *uint64, n int, exponent, one uint64) uint64
TEXT ·carries(SB), NOSPLIT, $0-40
	MOVQ         words+0(FP), SI
	MOVQ         n+8(FP), CX
	VPBROADCASTQ exponent+16(FP), Y6
	VPBROADCASTQ one+24(FP), Y7
	VPXOR        Y0, Y0, Y0

loop:
	// The processor does not read ahead into the next page by itself.
	PREFETCHT0 4096(SI)
	PREFETCHT0 4160(SI)
	CARRY4(0)
	CARRY4(32)
	CARRY4(64)
	CARRY4(96)
	ADDQ       $128, SI
	SUBQ       $16, CX
	JNZ        loop

	VEXTRACTI128 $1, Y0, X1
	VPOR         X1, X0, X0
	VMOVQ        X0, AX
	VPEXTRQ      $1, X0, BX
	ORQ          BX, AX
	MOVQ         AX, ret+32(FP)
	VZEROUPPER
	RET
