#include "textflag.h"

// func addWords(dst, src *byte, n int, sign int32)
TEXT ·addWords(SB), NOSPLIT, $0-28
	MOVQ         dst+0(FP), DI
	MOVQ         src+8(FP), SI
	MOVQ         n+16(FP), CX
	MOVL         sign+24(FP), AX
	VMOVD        AX, X7
	VPBROADCASTD X7, Y7

loop:
	VMOVDQU (SI), Y0
	VPSIGND Y7, Y0, Y0
	VPADDD  (DI), Y0, Y0
	VMOVDQU Y0, (DI)
	ADDQ    $32, SI
	ADDQ    $32, DI
	SUBQ    $8, CX
	JNZ     loop
	VZEROUPPER
	RET

// CHANGE8 leaves eight differences between the float32 at SI and at BX in Y0 and Y1.
#define CHANGE8 \
	PREFETCHT0 2048(SI)   \
	PREFETCHT0 2048(BX)   \
	VCVTPS2PD  (SI), Y0   \
	VCVTPS2PD  16(SI), Y1 \
	VCVTPS2PD  (BX), Y2   \
	VCVTPS2PD  16(BX), Y3 \
	VSUBPD     Y2, Y0, Y0 \
	VSUBPD     Y3, Y1, Y1

// func largestF32(update, base *float32, n int) (largest float64, seen uint32)
TEXT ·largestF32(SB), NOSPLIT, $0-36
	MOVQ     update+0(FP), SI
	MOVQ     base+8(FP), BX
	MOVQ     n+16(FP), CX
	VPCMPEQQ Y7, Y7, Y7
	VPSRLQ   $1, Y7, Y7       // all but the sign
	VPXOR    Y4, Y4, Y4
	VPXOR    Y5, Y5, Y5
	VPXOR    Y6, Y6, Y6

loop:
	CHANGE8
	VPOR   (SI), Y6, Y6
	VANDPD Y7, Y0, Y0
	VANDPD Y7, Y1, Y1
	VMAXPD Y0, Y4, Y4
	VMAXPD Y1, Y5, Y5
	ADDQ   $32, SI
	ADDQ   $32, BX
	SUBQ   $8, CX
	JNZ    loop

	VMAXPD       Y5, Y4, Y4
	VEXTRACTF128 $1, Y4, X5
	VMAXPD       X5, X4, X4
	VUNPCKHPD    X4, X4, X5
	VMAXSD       X5, X4, X4
	VMOVSD       X4, largest+24(FP)
	VEXTRACTI128 $1, Y6, X0
	VPOR         X0, X6, X6
	VMOVQ        X6, AX
	VPEXTRQ      $1, X6, DX
	ORQ          DX, AX
	MOVQ         AX, DX
	SHRQ         $32, DX
	ORL          DX, AX
	MOVL         AX, seen+32(FP)
	VZEROUPPER
	RET

// func fixF32(dst *int32, update, base *float32, n int, factor float64)
TEXT ·fixF32(SB), NOSPLIT, $0-40
	MOVQ         dst+0(FP), DI
	MOVQ         update+8(FP), SI
	MOVQ         base+16(FP), BX
	MOVQ         n+24(FP), CX
	VBROADCASTSD factor+32(FP), Y7

loop:
	CHANGE8
	VMULPD     Y7, Y0, Y0
	VMULPD     Y7, Y1, Y1
	VCVTPD2DQY Y0, X0     // to nearest, ties to even
	VCVTPD2DQY Y1, X1
	VMOVDQU    X0, (DI)
	VMOVDQU    X1, 16(DI)
	ADDQ       $32, SI
	ADDQ       $32, BX
	ADDQ       $32, DI
	SUBQ       $8, CX
	JNZ        loop
	VZEROUPPER
	RET

// UNFIX4 turns the four changes in y into float32 in x, given the base's offset.
#define UNFIX4(at, y, x) \
	VCVTPS2PD  at(BX), Y2 \
	VMULPD     Y7, y, y   \
	VADDPD     Y2, y, y   \
	VMINPD     Y6, y, y   \
	VMAXPD     Y5, y, y   \
	VCVTPD2PSY y, x

// func unfixF32(dst *float32, changes *int32, base *float32, n int, unit float64)
TEXT ·unfixF32(SB), NOSPLIT, $0-40
	MOVQ         dst+0(FP), DI
	MOVQ         changes+8(FP), SI
	MOVQ         base+16(FP), BX
	MOVQ         n+24(FP), CX
	VBROADCASTSD unit+32(FP), Y7
	MOVQ         $0x47efffffe0000000, AX // the largest float32
	VMOVQ        AX, X6
	VPBROADCASTQ X6, Y6
	VPXOR        Y5, Y5, Y5
	VSUBPD       Y6, Y5, Y5

loop:
	PREFETCHT0 2048(BX)
	VCVTDQ2PD  (SI), Y0
	VCVTDQ2PD  16(SI), Y1
	UNFIX4(0, Y0, X0)
	UNFIX4(16, Y1, X1)
	VMOVUPS    X0, (DI)
	VMOVUPS    X1, 16(DI)
	ADDQ       $32, SI
	ADDQ       $32, BX
	ADDQ       $32, DI
	SUBQ       $8, CX
	JNZ        loop
	VZEROUPPER
	RET
