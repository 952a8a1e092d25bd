/* SPDX-License-Identifier: MIT */
/* BLAS as data: the table of routines, and the operands that any of them can have. */
#ifndef FERRY_MATH_BLAS_H
#define FERRY_MATH_BLAS_H

#include <ferry/math/blas1.h>
#include <ferry/math/blas2.h>
#include <ferry/math/blas3.h>

#include "math/check.h"

/* Routines of one form take the same operands, in the same shapes. */
enum ferry_blas_form {
	FORM_NORM,
	FORM_INDEX,
	FORM_AXPY,
	FORM_SWAP,
	FORM_DOT,
	FORM_SCAL,
	FORM_ROT,
	FORM_ROTG,
	FORM_ROTM,
	FORM_ROTMG,
	FORM_GEMV,
	FORM_GBMV,
	FORM_GER,
	FORM_SYMV,
	FORM_SBMV,
	FORM_SPMV,
	FORM_SYR,
	FORM_SPR,
	FORM_SYR2,
	FORM_SPR2,
	FORM_TRMV,
	FORM_TBMV,
	FORM_TPMV,
	FORM_GEMM,
	FORM_GEMM_STRIDED,
	FORM_GEMM_BATCHED,
	FORM_SYMM,
	FORM_SYRK,
	FORM_SYR2K,
	FORM_TRMM,
	FORM_TRSM,
};

#define BLAS_BANDED 0x1u
#define BLAS_PACKED 0x2u
#define BLAS_REAL_ALPHA 0x4u
#define BLAS_REAL_BETA 0x8u
#define BLAS_HERMITIAN 0x10u /* op is the conjugate transpose, or nothing */

/*
 * Each routine, its form, its traits, and cuBLAS's name for it in float32, float64, complex64 and
 * complex128; blank if there is none. GEMM has one entry point for all types.
 */
/* clang-format off */
#define FERRY_BLAS_ROUTINES(X) \
	X(ASUM,  asum,  NORM,  0, Sasum,  Dasum,  Scasum, Dzasum) \
	X(AXPY,  axpy,  AXPY,  0, Saxpy,  Daxpy,  Caxpy,  Zaxpy) \
	X(COPY,  copy,  SWAP,  0, Scopy,  Dcopy,  Ccopy,  Zcopy) \
	X(DOT,   dot,   DOT,   0, Sdot,   Ddot,   ,       ) \
	X(DOTC,  dotc,  DOT,   0, Sdot,   Ddot,   Cdotc,  Zdotc) \
	X(DOTU,  dotu,  DOT,   0, Sdot,   Ddot,   Cdotu,  Zdotu) \
	X(IAMAX, iamax, INDEX, 0, Isamax, Idamax, Icamax, Izamax) \
	X(IAMIN, iamin, INDEX, 0, Isamin, Idamin, Icamin, Izamin) \
	X(NRM2,  nrm2,  NORM,  0, Snrm2,  Dnrm2,  Scnrm2, Dznrm2) \
	X(ROT,   rot,   ROT,   0, Srot,   Drot,   Crot,   Zrot) \
	X(ROTG,  rotg,  ROTG,  0, Srotg,  Drotg,  Crotg,  Zrotg) \
	X(ROTM,  rotm,  ROTM,  0, Srotm,  Drotm,  ,       ) \
	X(ROTMG, rotmg, ROTMG, 0, Srotmg, Drotmg, ,       ) \
	X(SCAL,  scal,  SCAL,  0, Sscal,  Dscal,  Cscal,  Zscal) \
	X(SWAP,  swap,  SWAP,  0, Sswap,  Dswap,  Cswap,  Zswap) \
	X(GEMV,  gemv,  GEMV,  0, Sgemv,  Dgemv,  Cgemv,  Zgemv) \
	X(GER,   ger,   GER,   0, Sger,   Dger,   ,       ) \
	X(GERC,  gerc,  GER,   0, Sger,   Dger,   Cgerc,  Zgerc) \
	X(GERU,  geru,  GER,   0, Sger,   Dger,   Cgeru,  Zgeru) \
	X(HEMV,  hemv,  SYMV,  0, Ssymv,  Dsymv,  Chemv,  Zhemv) \
	X(HER,   her,   SYR,   BLAS_REAL_ALPHA, Ssyr, Dsyr, Cher, Zher) \
	X(HER2,  her2,  SYR2,  0, Ssyr2,  Dsyr2,  Cher2,  Zher2) \
	X(SYMV,  symv,  SYMV,  0, Ssymv,  Dsymv,  Csymv,  Zsymv) \
	X(SYR,   syr,   SYR,   0, Ssyr,   Dsyr,   Csyr,   Zsyr) \
	X(SYR2,  syr2,  SYR2,  0, Ssyr2,  Dsyr2,  Csyr2,  Zsyr2) \
	X(TRMV,  trmv,  TRMV,  0, Strmv,  Dtrmv,  Ctrmv,  Ztrmv) \
	X(TRSV,  trsv,  TRMV,  0, Strsv,  Dtrsv,  Ctrsv,  Ztrsv) \
	X(GBMV,  gbmv,  GBMV,  BLAS_BANDED, Sgbmv, Dgbmv, Cgbmv, Zgbmv) \
	X(HBMV,  hbmv,  SBMV,  BLAS_BANDED, Ssbmv, Dsbmv, Chbmv, Zhbmv) \
	X(SBMV,  sbmv,  SBMV,  BLAS_BANDED, Ssbmv, Dsbmv, ,      ) \
	X(TBMV,  tbmv,  TBMV,  BLAS_BANDED, Stbmv, Dtbmv, Ctbmv, Ztbmv) \
	X(TBSV,  tbsv,  TBMV,  BLAS_BANDED, Stbsv, Dtbsv, Ctbsv, Ztbsv) \
	X(HPMV,  hpmv,  SPMV,  BLAS_PACKED, Sspmv, Dspmv, Chpmv, Zhpmv) \
	X(HPR,   hpr,   SPR,   BLAS_PACKED | BLAS_REAL_ALPHA, Sspr, Dspr, Chpr, Zhpr) \
	X(HPR2,  hpr2,  SPR2,  BLAS_PACKED, Sspr2, Dspr2, Chpr2, Zhpr2) \
	X(SPMV,  spmv,  SPMV,  BLAS_PACKED, Sspmv, Dspmv, ,      ) \
	X(SPR,   spr,   SPR,   BLAS_PACKED, Sspr,  Dspr,  ,      ) \
	X(SPR2,  spr2,  SPR2,  BLAS_PACKED, Sspr2, Dspr2, ,      ) \
	X(TPMV,  tpmv,  TPMV,  BLAS_PACKED, Stpmv, Dtpmv, Ctpmv, Ztpmv) \
	X(TPSV,  tpsv,  TPMV,  BLAS_PACKED, Stpsv, Dtpsv, Ctpsv, Ztpsv) \
	X(HEMM,  hemm,  SYMM,  0, Ssymm,  Dsymm,  Chemm,  Zhemm) \
	X(HERK,  herk,  SYRK,  BLAS_HERMITIAN | BLAS_REAL_ALPHA | BLAS_REAL_BETA, \
	  Ssyrk, Dsyrk, Cherk, Zherk) \
	X(HER2K, her2k, SYR2K, BLAS_HERMITIAN | BLAS_REAL_BETA, Ssyr2k, Dsyr2k, Cher2k, Zher2k) \
	X(SYMM,  symm,  SYMM,  0, Ssymm,  Dsymm,  Csymm,  Zsymm) \
	X(SYRK,  syrk,  SYRK,  0, Ssyrk,  Dsyrk,  Csyrk,  Zsyrk) \
	X(SYR2K, syr2k, SYR2K, 0, Ssyr2k, Dsyr2k, Csyr2k, Zsyr2k) \
	X(TRMM,  trmm,  TRMM,  0, Strmm,  Dtrmm,  Ctrmm,  Ztrmm) \
	X(TRSM,  trsm,  TRSM,  0, Strsm,  Dtrsm,  Ctrsm,  Ztrsm) \
	X(GEMM,         gemm,         GEMM,         0, , , , ) \
	X(GEMM_STRIDED, gemm_strided, GEMM_STRIDED, 0, , , , ) \
	X(GEMM_BATCHED, gemm_batched, GEMM_BATCHED, 0, , , , )
/* clang-format on */

enum ferry_blas_id {
#define NUMBER(id, ...) BLAS_##id,
	FERRY_BLAS_ROUTINES(NUMBER)
#undef NUMBER
	BLAS_ROUTINES
};

#define BLAS_TYPES (ELEMENT_C128 + 1)

struct ferry_blas_routine {
	const char *name;
	enum ferry_blas_form form;
	unsigned int traits;
	const char *symbols[BLAS_TYPES];
};

extern const struct ferry_blas_routine ferry_blas_routines[BLAS_ROUTINES];

/* What a routine does not take stays zero, and so passes every check. */
struct ferry_blas {
	enum ferry_blas_id id;
	enum ferry_side side;
	enum ferry_triangle triangle;
	enum ferry_transpose transpose, transpose_b;
	enum ferry_diagonal diagonal;
	int64_t below, above; /* the bands of a triangle count as below, on either side */
	struct ferry_scalar alpha, beta; /* also a rotation's sine and cosine */
	struct ferry_vector x, y;
	struct ferry_matrix a, b, c;
	struct ferry_buffer cells[5]; /* single values on the device, such as a result */
	struct ferry_gemm_batch batch;
	const struct ferry_matrix *lists[3]; /* each a, b and c of a batch */
	size_t list_length;
};

/* Checks the operands, fills in their defaults, and queues the routine. */
enum ferry_code ferry_blas_run(struct ferry_stream *stream, enum ferry_blas_id id,
			       struct ferry_dtype dtype, struct ferry_blas *blas,
			       struct ferry_status *why);

ferry_call_fn ferry_cublas_run;

#endif
