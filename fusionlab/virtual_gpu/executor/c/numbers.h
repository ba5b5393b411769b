/* The arithmetic that PTX has and C lacks. It needs no compiler support for narrow floats. */
#ifndef FUSIONLAB_NUMBERS_H
#define FUSIONLAB_NUMBERS_H

#include <fenv.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef unsigned __int128 u128;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef __int128 s128;
typedef float f32;
typedef double f64;

#define EXPORTED __attribute__((visibility("default")))
#define BITS(from, to, x) (((union { from given; to wanted; }){.given = (x)}).wanted)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* Floats of under 32 bits. `largest` is the code of the largest finite number. */

typedef struct {
  int exponent_bits, fraction_bits;
  u32 largest;
} Format;

#define F16 ((Format){5, 10, 0x7bff})
#define BF16 ((Format){8, 7, 0x7f7f})
#define E5M2 ((Format){5, 2, 0x7b})
#define E4M3 ((Format){4, 3, 0x7e})
#define E2M1 ((Format){2, 1, 0x7})

EXPORTED u32 executor_narrow(f64 x, Format format, int rounding, bool stays_finite);
EXPORTED f32 executor_widen(u32 code, Format format);
EXPORTED u32 executor_to_ue8m0(f32 x, int rounding, bool stays_finite);

static inline f32 from_f32(u32 code) { return BITS(u32, f32, code); }
static inline f32 from_bf16(u32 code) { return from_f32(code << 16); }
static inline f32 from_e5m2(u32 code) { return executor_widen(code, E5M2); }
static inline f32 from_e4m3(u32 code) { return executor_widen(code, E4M3); }
static inline f32 from_e2m1(u32 code) { return executor_widen(code, E2M1); }
static inline f32 from_ue8m0(u32 code) { return code == 0xff ? NAN : ldexpf(1, (int)code - 127); }

/* The functions for common instructions have no branch and no call, so that loops over lanes vectorize. */

static inline f32 from_f16(u32 code) {
  u32 exponent = code & 0x7c00, normal = ((code & 0x7fff) << 13) + ((127 - 15) << 23);
  u32 subnormal = BITS(f32, u32, from_f32(normal + (1 << 23)) - 0x1p-14f);
  return from_f32((code & 0x8000) << 16 | (exponent == 0x7c00 ? normal | 0x7f800000 : exponent ? normal : subnormal));
}

static inline u32 to_bf16(f32 x) {
  u32 bits = BITS(f32, u32, x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static inline u32 to_f16(f32 x) {
  u32 bits = BITS(f32, u32, fabsf(x)), sign = BITS(f32, u32, x) >> 16 & 0x8000;
  u32 subnormal = BITS(f32, u32, fabsf(x) + 0.5f) & 0x7ff; /* the sum rounds it */
  u32 normal = (bits - ((127 - 15) << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  return x != x ? 0x7fff : sign | (fabsf(x) < 0x1p-14f ? subnormal : MIN(normal, 0x7c00));
}

/* Returns an integer as a double that rounds to 16 bits as the integer would: lost bits leave a trace. */
static inline f64 unrounded(s128 x) { return (x < 0 ? -x : x) >> 53 ? (x & ~(s128)0x7ff) | (x & 0x7ff ? 0x800 : 0) : x; }

/* Floats. */

#define FLUSH(value, least) ({ __auto_type v = (value); (v < least) & (v > -least) ? v * 0 : v; })
#define FLUSH_F16(x) FLUSH(x, 0x1p-14f)
#define FLUSH_BF16(x) FLUSH(x, 0x1p-126f)
#define FLUSH_F32(x) FLUSH(x, 0x1p-126f)
#define FLUSH_F64(x) FLUSH(x, 0x1p-1022)

#define saturate(value) ({ __auto_type s = (value); s = s > 0 ? s : 0; s < 1 ? s : 1; })
#define relu(value) ({ __auto_type s = (value); s <= 0 ? 0 : s; })

/* Arithmetic on floats gives this NaN, whatever NaN it was given. */
static inline f32 canonical(f32 x) { return x != x ? from_f32(0x7fffffff) : x; }

/* It multiplies by the reciprocal, which is 0 above 2^126. */
static inline f32 approximate_quotient(f32 a, f32 b) { return fabsf(b) > 0x1p126f ? a * copysignf(0, b) : a / b; }

/* Taylor's series for the fraction is off by under one unit. Two factors reach the subnormal results. */
static inline f32 power_of_two(f32 x) {
  f32 bounded = x < -160 ? -160 : x > 160 ? 160 : x, shifted = bounded + 0x1.8p23f;
  s32 whole = BITS(f32, s32, shifted) - BITS(f32, s32, 0x1.8p23f);
  f32 f = bounded - (shifted - 0x1.8p23f);
  f32 high = 9.6181291e-3f + f * (1.3333558e-3f + f * (1.5403530e-4f + f * 1.5252734e-5f));
  f32 series = 1 + f * (0.69314718f + f * (0.24022651f + f * (5.5504109e-2f + f * high)));
  return series * from_f32((127 + (whole >> 1)) << 23) * from_f32((127 + whole - (whole >> 1)) << 23);
}

/* These skip a NaN, and take -0 for less than +0. */
#define LEAST(a, b) (a < b || b != b || (a == b && signbit(a)) ? a : b)
#define GREATEST(a, b) (a > b || b != b || (a == b && signbit(b)) ? a : b)
static inline f32 leastf(f32 a, f32 b) { return LEAST(a, b); }
static inline f64 least(f64 a, f64 b) { return LEAST(a, b); }
static inline f32 greatestf(f32 a, f32 b) { return GREATEST(a, b); }
static inline f64 greatest(f64 a, f64 b) { return GREATEST(a, b); }

/* The product is exact in double, and Knuth's two-sum gives what the sum then loses. */
static inline f32 fma_downward(f32 a, f32 b, f32 c) {
  f64 product = (f64)a * b, sum = product + c, added = sum - product;
  f64 lost = (product - (sum - added)) + (c - added);
  f32 nearest = -(-product - c); /* negated twice, so that an exact 0 is -0 */
  u32 bits = BITS(f32, u32, nearest), is_above = (sum - nearest) + lost < 0;
  return from_f32(bits + (bits >> 31 ? is_above : -is_above));
}

/* Bits. */

static inline int bit_length(u64 x) { return x ? 64 - __builtin_clzll(x) : 0; }

static inline u64 reversed(u64 x) {
  u64 result = 0;
  for (int i = 0; i < 64; i++) result = result << 1 | (x >> i & 1);
  return result;
}

static inline u64 low_bits(u32 count) { return count >= 64 ? ~(u64)0 : ((u64)1 << count) - 1; }

static inline u64 bit_field(s128 x, u32 start, u32 length, bool is_signed) {
  s128 shifted = x >> MIN(start, 64);
  bool is_negative = is_signed && length && shifted >> (MIN(length, 64) - 1) & 1;
  return is_negative ? shifted | ~low_bits(length) : shifted & low_bits(length);
}

static inline u64 with_bit_field(u64 x, u64 field, u32 start, u32 length) {
  if (start >= 64) return x;
  u64 mask = low_bits(length) << start;
  return (x & ~mask) | (field << start & mask);
}

static inline u32 permuted_bytes(u32 a, u32 b, u32 selectors) {
  u32 result = 0;
  for (int i = 0; i < 4; i++, selectors >>= 4) {
    u8 byte = ((u64)b << 32 | a) >> 8 * (selectors & 7);
    result |= (u32)(selectors & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

static inline u32 by_truth_table(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
  for (int row = 0; row < 8; row++)
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

#endif
