// What `scheduler.cpp` gives to emulated kernels.
struct Dim3 { unsigned x, y, z; };

enum WarpOperation {
  SYNC_WARP, BALLOT, VOTE_ALL, VOTE_ANY, SHUFFLE, SHUFFLE_XOR, SHUFFLE_UP, SHUFFLE_DOWN,
  REDUCE_ADD, REDUCE_MIN, REDUCE_MAX, MMA_F16, MMA_BF16, MMA_TF32, MMA_S8,
};

// A lane's part in an `mma`, whose address is that operation's value.
struct Fragments { void* sums[4]; unsigned a[4], b[2]; };

extern "C" {
extern Dim3 threadIdx, blockIdx, blockDim, gridDim;
extern unsigned char emulated_shared[];
void emulated_barrier(const void* place);
long long emulated_warp(WarpOperation operation, unsigned mask, long long value, int argument);
void emulated_yield();
unsigned short emulated_narrow(double value, int mantissa_bits);
float emulated_widen(unsigned short half);
}
