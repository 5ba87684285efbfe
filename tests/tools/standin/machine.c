/* Runs a CUDA kernel, compiled for the host, as a GPU would: blocks of threads with barriers and shuffles,
 * and with every load and store checked.
 *
 * Each thread is a fibre. A warp runs as far as it can, to a barrier or to its end, before the next one starts,
 * so a missing barrier shows. A device address is not a host address: it holds the number of its allocation. */
#undef _FORTIFY_SOURCE /* which forbids longjmp between stacks */
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { WARP = 32, THREADS = 1024, STACK = 256 << 10, OFFSET_BITS = 36, ALLOCATIONS = 1 << 20 };
enum { RUNNING, AT_SHUFFLE, AT_BARRIER, DONE };
#define DEVICE_BIT (1ull << 60)

static struct { char *memory; uint64_t size; int device; } allocations[ALLOCATIONS];
static uint64_t allocation_count;
static char failure[200];

static struct { jmp_buf resume; char *stack; int state, shuffles; } fibres[THREADS];
static jmp_buf scheduler, on_failure;
static void (*kernel)(const int64_t *);
static const int64_t *parameters;
static int thread, block, blocks, device;
static char *stack_top, *shared_start, *shared_end;
static uint32_t exchanged[2][THREADS];

uint64_t allocate(uint64_t size, int on_device) {
    char *memory = allocation_count + 1 < ALLOCATIONS ? aligned_alloc(256, (size + 255) / 256 * 256) : NULL;
    if (!memory) return 0;
    memset(memory, 0xFF, size); /* NaN, or -1, for whoever reads it too early */
    allocation_count++;
    allocations[allocation_count].memory = memory;
    allocations[allocation_count].size = size;
    allocations[allocation_count].device = on_device;
    return DEVICE_BIT | allocation_count << OFFSET_BITS;
}

static uint64_t number_of(uint64_t address) {
    uint64_t number = (address ^ DEVICE_BIT) >> OFFSET_BITS;
    return number <= allocation_count ? number : 0;
}

void release(uint64_t address) {
    free(allocations[number_of(address)].memory);
    allocations[number_of(address)].memory = NULL;
}

int device_of(uint64_t address) { return allocations[number_of(address)].memory ? allocations[number_of(address)].device : -1; }

const char *last_failure(void) { return failure; }

/* Where these bytes of a device's memory are on the host, or NULL after a failure. */
char *on_host(uint64_t address, uint64_t size, uint64_t alignment, int on_device) {
    uint64_t number = number_of(address), offset = address & ((1ull << OFFSET_BITS) - 1);
    const char *problem = !number                                   ? "a host pointer, or a wild one"
                          : !allocations[number].memory             ? "a freed buffer"
                          : allocations[number].device != on_device ? "another device's memory"
                          : offset + size > allocations[number].size ? "out of bounds"
                          : address % alignment                     ? "misaligned"
                                                                    : NULL;
    if (!problem) return allocations[number].memory + offset;
    snprintf(failure, sizeof failure, "%s: %lu bytes at %#lx", problem, size, address);
    return NULL;
}

static void fail(const char *why) {
    if (why) snprintf(failure, sizeof failure, "%s", why);
    _longjmp(on_failure, 1);
}

/* What kernels call. */

char *checked(char *address, uint64_t size, uint64_t alignment) {
    char here, *found;
    if ((address > &here && address < stack_top) || (address >= shared_start && address + size <= shared_end)) return address;
    if (!(found = on_host((uint64_t)address, size, alignment, device))) fail(NULL);
    return found;
}

int thread_index(void) { return thread; }
int block_index(void) { return block; }
int block_count(void) { return blocks; }
uint64_t high_product(uint64_t a, uint64_t b) { return (unsigned __int128)a * b >> 64; }

static void wait_in(int state) {
    if (stack_top != fibres[thread].stack + STACK) fail("a barrier or a shuffle in a kernel that was to have none");
    fibres[thread].state = state;
    if (!_setjmp(fibres[thread].resume)) _longjmp(scheduler, 1);
}

void barrier(void) { wait_in(AT_BARRIER); }

uint32_t shuffle(uint32_t mask, uint32_t mode, uint32_t value, uint32_t lane, uint32_t clamp) {
    if (mask != 0xFFFFFFFF || mode != 0 || clamp != WARP - 1) fail("a kind of shuffle that is not modelled");
    uint32_t *values = exchanged[fibres[thread].shuffles++ % 2];
    values[thread] = value;
    wait_in(AT_SHUFFLE);
    return values[thread / WARP * WARP + lane % WARP];
}

/* The scheduler. */

static void fibre_main(void) {
    for (;;) {
        wait_in(DONE);
        kernel(parameters);
    }
}

static void switch_to(int number) {
    thread = number;
    stack_top = fibres[thread].stack + STACK;
    if (!_setjmp(scheduler)) _longjmp(fibres[thread].resume, 1);
}

static void start_fibre(int number) {
    static ucontext_t context;
    thread = number;
    if (!fibres[thread].stack) fibres[thread].stack = malloc(STACK);
    stack_top = fibres[thread].stack + STACK;
    getcontext(&context);
    context.uc_stack.ss_sp = fibres[thread].stack;
    context.uc_stack.ss_size = STACK;
    makecontext(&context, fibre_main, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

static int run_warp(int first, int end) {
    do {
        for (int number = first; number < end; number++) switch_to(number);
        for (int number = first; number < end; number++)
            if (fibres[number].state != fibres[first].state) fail("the threads of a warp diverge at a shuffle or a barrier");
    } while (fibres[first].state == AT_SHUFFLE);
    return fibres[first].state;
}

static void run_block(int threads) {
    for (int number = 0; number < threads; number++) {
        if (fibres[number].state != DONE) start_fibre(number);
        fibres[number].shuffles = 0;
    }
    for (int state = RUNNING; state != DONE;)
        for (int first = 0; first < threads; first += WARP) {
            int reached = run_warp(first, first + WARP < threads ? first + WARP : threads);
            if (first && reached != state) fail("some warps of a block do not reach a barrier");
            state = reached;
        }
}

/* Returns 0, or 1 after a failure. Blocks and threads go backwards where they may, as a GPU promises no order. */
int launch(void *code, const int64_t *words, int grid, int threads, int on_device, int cooperates, char *shared, int bytes) {
    kernel = code, parameters = words, blocks = grid, device = on_device, shared_start = shared, shared_end = shared + bytes;
    if (_setjmp(on_failure)) {
        for (int number = 0; number < THREADS; number++) fibres[number].state = RUNNING;
        return 1;
    }
    for (block = blocks - 1; block >= 0; block--) {
        memset(shared, 0xFF, bytes);
        if (cooperates) {
            run_block(threads);
            continue;
        }
        stack_top = __builtin_frame_address(0);
        for (thread = threads - 1; thread >= 0; thread--) kernel(parameters);
    }
    return 0;
}
