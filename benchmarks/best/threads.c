// Runs the shares of one kernel on OpenMP's threads.

// Linux on x86-64 passes doubles in registers of their own, so every kernel can be called with its
// pointers and integers in order, and then its doubles. It ignores those that it does not take.
typedef void Kernel(long, long, long, long, long, long, long, long, long, long, double, double,
                    double);

// `integers[count]` and the one after it become the kernel's `part` and `parts`.
void run_shares(Kernel *kernel, const long integers[10], int count, const double doubles[3],
                int parts) {
#pragma omp parallel for schedule(dynamic)
    for (int part = 0; part < parts; part++) {
        long a[10];
        for (int k = 0; k < 10; k++)
            a[k] = k < count ? integers[k] : k == count ? part : parts;
        kernel(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], doubles[0], doubles[1],
               doubles[2]);
    }
}
