// Runs a grid on one host thread, with a fibre for each thread of a block.
//
// A thread runs until it must wait, and the order changes from block to block, so code that relies
// on lockstep fails. So does what CUDA leaves undefined: a wrong mask, or a divergent barrier.
#undef _FORTIFY_SOURCE  // Its longjmp refuses to change stacks.
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "scheduler.h"

constexpr int MOST_THREADS = 1024, MOST_SHARED = 256 << 10, GUARD = 256;
constexpr unsigned char POISON = 0xa5;
constexpr size_t STACK = 1 << 20;

Dim3 threadIdx, blockIdx, blockDim, gridDim;
alignas(16) unsigned char emulated_shared[MOST_SHARED + GUARD];

namespace {

enum State { READY, AT_BARRIER, IN_WARP, DONE };

struct Fibre {
  jmp_buf start, resume;
  bool exists, started;
  State state;
  WarpOperation operation;
  unsigned mask;
  long long value, result;
  int argument;
};

Fibre fibres[MOST_THREADS];
jmp_buf to_scheduler, to_caller;
int current, threads, at_barrier;
const void* barrier_place;
void (*kernel)(void**);
void** parameters;
char message[512];

[[noreturn]] void fail(const char* format, ...) {
  int used = snprintf(message, sizeof message, "thread %d of block (%u, %u, %u): ", current,
                      blockIdx.x, blockIdx.y, blockIdx.z);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message + used, sizeof message - used, format, arguments);
  va_end(arguments);
  _longjmp(to_caller, 1);
}

void fibre_main() {
  if (_setjmp(fibres[current].start)) {
    kernel(parameters);
    fibres[current].state = DONE;
  }
  _longjmp(to_scheduler, 1);
}

// `setcontext` makes a system call, so it serves only to enter each stack for the first time.
void create_fibre() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_size = STACK;
  context.uc_stack.ss_sp = mmap(0, STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  makecontext(&context, fibre_main, 0);
  if (!_setjmp(to_scheduler)) setcontext(&context);
  fibres[current].exists = true;
}

void run_current() {
  Fibre& fibre = fibres[current];
  if (!fibre.exists) create_fibre();
  const unsigned flat = current;
  threadIdx = {flat % blockDim.x, flat / blockDim.x % blockDim.y, flat / blockDim.x / blockDim.y};
  const bool started = fibre.started;
  fibre.started = true;
  if (!_setjmp(to_scheduler)) _longjmp(started ? fibre.resume : fibre.start, 1);
}

void run_block(bool backwards) {
  at_barrier = 0;
  for (int k = 0; k < threads; k++) fibres[k].state = READY, fibres[k].started = false;
  for (bool moved = true; moved;) {
    moved = false;
    for (int k = 0; k < threads; k++) {
      current = backwards ? threads - 1 - k : k;
      if (fibres[current].state == READY) run_current(), moved = true;
    }
  }
  for (current = 0; current < threads; current++) {
    const Fibre& fibre = fibres[current];
    if (fibre.state == IN_WARP) fail("not every lane of mask %#x joins it", fibre.mask);
  }
  current = 0;
  if (at_barrier) fail("only %d of %d threads reach a barrier", at_barrier, threads);
}

long long warp_result(const Fibre* warp, int lane) {
  const Fibre& own = warp[lane];
  int source = own.argument & 31;
  switch (own.operation) {
    case SHUFFLE_XOR: source ^= lane; break;
    case SHUFFLE_UP: source = lane - source < 0 ? lane : lane - source; break;
    case SHUFFLE_DOWN: source = lane + source > 31 ? lane : lane + source; break;
    case SHUFFLE: break;
    default: {
      long long votes = 0, sum = 0, least = own.value, most = own.value;
      for (int k = 0; k < 32; k++) {
        if (!(own.mask >> k & 1)) continue;
        const long long value = warp[k].value;
        votes |= (long long)(value != 0) << k, sum += value;
        least = value < least ? value : least, most = value > most ? value : most;
      }
      if (own.operation == VOTE_ALL) return votes == own.mask;
      if (own.operation == VOTE_ANY) return votes != 0;
      if (own.operation == REDUCE_ADD) return sum;
      if (own.operation == REDUCE_MIN) return least;
      return own.operation == REDUCE_MAX ? most : votes;
    }
  }
  return own.mask >> source & 1 ? warp[source].value : 0x7ff5a5a57fa5a5a5;
}

#include "mma.h"

struct SourceLocation { const char* file; unsigned line; };

}  // namespace

extern "C" {

void emulated_yield() {
  if (!_setjmp(fibres[current].resume)) _longjmp(to_scheduler, 1);
}

void emulated_barrier(const void* place) {
  if (at_barrier && place != barrier_place) fail("threads wait at different barriers");
  barrier_place = place;
  fibres[current].state = AT_BARRIER;
  if (++at_barrier == threads) {
    at_barrier = 0;
    for (int k = 0; k < threads; k++) fibres[k].state = READY;
  }
  emulated_yield();
}

long long emulated_warp(WarpOperation operation, unsigned mask, long long value, int argument) {
  Fibre &own = fibres[current], *warp = &fibres[current & ~31];
  const int lanes = threads - (current & ~31);
  if (!(mask >> (current & 31) & 1)) fail("its own lane is not in mask %#x", mask);
  if (lanes < 32 && mask >> lanes) fail("mask %#x names lanes that do not exist", mask);
  own.state = IN_WARP, own.operation = operation, own.mask = mask;
  own.value = value, own.argument = argument;
  bool complete = true;
  for (int k = 0; k < 32 && complete; k++) {
    const Fibre& other = warp[k];
    if (mask >> k & 1)
      complete = other.state == IN_WARP && other.mask == mask && other.operation == operation;
  }
  const bool multiplies = operation >= MMA_F16;
  if (complete && multiplies) {
    Fragments* fragments[32];
    for (int k = 0; k < 32; k++) fragments[k] = (Fragments*)warp[k].value;
    multiply_fragments(operation, fragments);
  }
  for (int k = 0; k < 32 && complete; k++)
    if (mask >> k & 1) warp[k].result = multiplies ? 0 : warp_result(warp, k), warp[k].state = READY;
  emulated_yield();
  return own.result;
}

// To a 16-bit float, rounding to the nearest and ties to even.
unsigned short emulated_narrow(double value, int mantissa_bits) {
  if (value != value) return 0x7fff;
  const int least = 2 - (1 << (14 - mantissa_bits)), infinity = 0x7fff >> mantissa_bits << mantissa_bits;
  const double size = fmin(fabs(value), 1e300);
  const int exponent = size == 0 || ilogb(size) < least ? least : ilogb(size);
  const long bits = ((long)(exponent - least) << mantissa_bits) + lrint(ldexp(size, mantissa_bits - exponent));
  return (signbit(value) ? 0x8000 : 0) | (bits < infinity ? bits : infinity);
}

float emulated_widen(unsigned short half) {
  const int exponent = half >> 10 & 31, fraction = half & 1023;
  if (exponent == 31) return fraction ? NAN : half >> 15 ? -INFINITY : INFINITY;
  const float size = exponent ? ldexpf(1024 + fraction, exponent - 25) : ldexpf(fraction, -24);
  return half >> 15 ? -size : size;
}

// Gives null, or what went wrong.
const char* emulated_launch(void (*entry)(void**), const Dim3* shape, int shared, void** values) {
  kernel = entry, parameters = values, gridDim = shape[0], blockDim = shape[1];
  threads = blockDim.x * blockDim.y * blockDim.z;
  if (_setjmp(to_caller)) return message;
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++)
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
        memset(emulated_shared, POISON, shared + GUARD);
        run_block(blockIdx.x % 2 == 0);
        for (int k = 0; k < GUARD; k++)
          if (emulated_shared[shared + k] != POISON) fail("a store past %d shared bytes", shared);
      }
  return nullptr;
}

// Kernels are built with g++'s checks for undefined behaviour, which call these.
#define UNDEFINED(name, what) \
  void __ubsan_handle_##name(const SourceLocation* at) { fail("%s:%u: " what, at->file, at->line); }
UNDEFINED(add_overflow, "a signed sum overflows")
UNDEFINED(sub_overflow, "a signed difference overflows")
UNDEFINED(mul_overflow, "a signed product overflows")
UNDEFINED(negate_overflow, "a negation overflows")
UNDEFINED(divrem_overflow, "an undefined division")
UNDEFINED(shift_out_of_bounds, "an undefined shift")
UNDEFINED(type_mismatch_v1, "a misaligned access")
}
