/* What PTX that has been translated to C relies on. Every register is a u64 that holds its value's bits. */
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long u64;
typedef unsigned __int128 u128;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long s64;
typedef __int128 s128;

/* Declared here, as the C library's headers take longer to read than most kernels. */
double fma(double, double, double), sqrt(double), exp2(double), log2(double), sin(double), cos(double), tanh(double);
double nearbyint(double), floor(double), ceil(double), trunc(double);
float fmaf(float, float, float);
int fesetround(int);

/* Filled in by the loader, with the functions of machine.c. */
struct {
    char *(*checked)(u64, u64, u64);
    int (*tid)(void), (*ctaid)(void), (*nctaid)(void);
    void (*barrier)(void);
    u32 (*shuffle)(u32, u32, u32, u32, u32);
    char *shared;
} machine;

#define FLOAT(width, type)                                                                       \
    static type as_f##width(u64 bits) { return (union { u##width bits; type x; }){bits}.x; }      \
    static u64 bits_f##width(type x) { return (union { type x; u##width bits; }){x}.bits; }
FLOAT(16, _Float16)
FLOAT(32, float)
FLOAT(64, double)

/* The kernel's own tables lie between these, which the linker defines. */
extern char __ehdr_start[] __attribute__((visibility("hidden"))), _end[] __attribute__((visibility("hidden")));

static char *located(u64 address, u64 size) {
    return address >= (u64)__ehdr_start && address < (u64)_end ? (char *)address : machine.checked(address, size, size);
}

static float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x; }

/* These ignore a NaN, and put -0 before 0. */
static double least(double a, double b) { return a != a || b < a || (a == b && __builtin_signbit(b)) ? b : a; }
static double greatest(double a, double b) { return -least(-a, -b); }

static s128 saturated(double x, s128 low, s128 high) {
    return x != x ? 0 : x <= (long double)low ? low : x >= (long double)high ? high : (s128)x;
}

static u32 permuted(u32 low, u32 high, u32 selectors) {
    u32 result = 0;
    for (int k = 0; k < 4; k++, selectors >>= 4) {
        u8 byte = ((u64)high << 32 | low) >> 8 * (selectors & 7);
        result |= (u32)(selectors & 8 ? (u8)((s8)byte >> 7) : byte) << 8 * k;
    }
    return result;
}

/* `x` comes extended by its sign, or by zeros. */
static s128 extracted(s128 x, u8 start, u8 length, int is_signed) {
    if (!length) return 0;
    int unused = 128 - (length > 64 ? 64 : length);
    u128 top = (u128)(x >> (start > 64 ? 64 : start)) << unused;
    return is_signed ? (s128)top >> unused : (s128)(top >> unused);
}

static u64 inserted(u64 field, u64 x, u8 start, u8 length) {
    if (start >= 64) return x;
    u64 mask = (length >= 64 ? ~0ul : (1ul << length) - 1) << start;
    return (x & ~mask) | (field << start & mask);
}
