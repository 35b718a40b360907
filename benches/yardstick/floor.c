/* What the machine allows between two pinned processes, with no protocol on top. Prints "test bytes value". */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { TRIALS = 5, MAX_BYTES = 64 << 20, CHUNKS = 8, CHUNK = 64 << 10, SLOTS = 256, WINDOW = 64 };

typedef struct {
    _Alignas(128) atomic_long value;
} Line;

typedef struct {
    _Alignas(64) atomic_long sequence;
    long payload;
} Slot;

static struct {
    Line ping[2], arrived[2], head, tail, acknowledged;
    Slot slots[SLOTS];
    _Alignas(4096) char ring[CHUNKS * CHUNK], out[MAX_BYTES], in[MAX_BYTES];
} *shared;

static int side, tcp;
static pid_t peer;
static char *out, *in;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

static void post(Line *line, long value) { atomic_store_explicit(&line->value, value, memory_order_release); }

static void await(Line *line, long value) {
    while (atomic_load_explicit(&line->value, memory_order_acquire) < value) {
    }
}

static void barrier(void) {
    static long n;
    post(&shared->arrived[side], ++n);
    await(&shared->arrived[!side], n);
}

static void check(int ok, const char *what) {
    if (!ok) {
        perror(what);
        exit(1);
    }
}

/* A round trip of one cache line in each direction. */
static void cache_line(size_t bytes) {
    static long n;
    (void)bytes;
    n++;
    if (side) await(&shared->ping[0], n);
    post(&shared->ping[side], n);
    if (!side) await(&shared->ping[1], n);
}

/* A window of messages through a ring whose ready mark is inside the slot. */
static void slot_window(size_t bytes) {
    static long n;
    (void)bytes;
    for (int i = 0; i < WINDOW; i++) {
        Slot *slot = &shared->slots[++n % SLOTS];
        if (!side) {
            slot->payload = n;
            atomic_store_explicit(&slot->sequence, n, memory_order_release);
            continue;
        }
        while (atomic_load_explicit(&slot->sequence, memory_order_acquire) != n) {
        }
        check(slot->payload == n, "payload");
    }
    if (side)
        post(&shared->acknowledged, n);
    else
        await(&shared->acknowledged, n);
}

/* Each side copies half within shared memory. While that fits the caches, no data crosses between the cores. */
static void shared_both_sides(size_t bytes) {
    memcpy(shared->in + side * bytes / 2, shared->out + side * bytes / 2, bytes / 2);
    barrier();
}

static void local_memcpy(size_t bytes) {
    if (!side) {
        memcpy(in, out, bytes);
        __asm__ volatile("" ::: "memory");
    }
}

/* The sender copies chunks into a shared ring while the receiver copies them out. */
static void two_copy_pipeline(size_t bytes) {
    static long n;
    for (size_t at = 0; at < bytes; at += CHUNK, n++) {
        char *slot = shared->ring + n % CHUNKS * CHUNK;
        if (!side) {
            await(&shared->tail, n - CHUNKS + 1);
            memcpy(slot, out + at, CHUNK);
            post(&shared->head, n + 1);
        } else {
            await(&shared->head, n + 1);
            memcpy(in + at, slot, CHUNK);
            post(&shared->tail, n + 1);
        }
    }
}

/* The receiver reads the sender's memory with one system call. */
static void cma_pull(size_t bytes) {
    struct iovec to = {in, bytes}, from = {out, bytes};
    if (side) check(process_vm_readv(peer, &to, 1, &from, 1, 0) == (ssize_t)bytes, "process_vm_readv");
    barrier();
}

/* The receiver reads one half while the sender writes the other. */
static void cma_both_sides(size_t bytes) {
    size_t half = bytes / 2;
    struct iovec to = {in + side * half, half}, from = {out + side * half, half};
    check((side ? process_vm_readv(peer, &to, 1, &from, 1, 0) : process_vm_writev(peer, &from, 1, &to, 1, 0)) ==
              (ssize_t)half,
          "process_vm");
    barrier();
}

static void receive_all(size_t bytes) {
    for (size_t at = 0; at < bytes;) {
        ssize_t n = recv(tcp, in + at, bytes - at, MSG_DONTWAIT);
        if (n > 0) at += n;
    }
}

static void tcp_ping(size_t bytes) {
    if (side) receive_all(bytes);
    check(send(tcp, out, bytes, 0) == (ssize_t)bytes, "send");
    if (!side) receive_all(bytes);
}

static void tcp_stream(size_t bytes) {
    if (side)
        receive_all(bytes);
    else
        check(send(tcp, out, bytes, 0) == (ssize_t)bytes, "send");
}

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* The median time of one step, over TRIALS trials. */
static double seconds_each(void (*step)(size_t), size_t bytes, long rounds) {
    double trial[TRIALS];
    for (int t = 0; t < TRIALS; t++) {
        barrier();
        double start = now();
        for (long i = 0; i < rounds; i++) step(bytes);
        barrier();
        trial[t] = (now() - start) / rounds;
    }
    qsort(trial, TRIALS, sizeof *trial, ascending);
    return trial[TRIALS / 2];
}

static void latency(const char *name, void (*step)(size_t), long rounds) {
    double s = seconds_each(step, 8, rounds);
    if (!side) printf("%s_ns 8 %.0f\n", name, s / 2 * 1e9);
}

static void bandwidth(const char *name, void (*step)(size_t)) {
    for (size_t bytes = 64 << 10; bytes <= MAX_BYTES; bytes *= bytes < 1 << 20 ? 16 : 64) {
        double s = seconds_each(step, bytes, (128 << 20) / bytes);
        if (!side) printf("%s_GB/s %zu %.1f\n", name, bytes, bytes / s / 1e9);
    }
}

/* With any argument, it only times the cache line, which tells near cores from far ones. */
int main(int argc, char **argv) {
    (void)argv;
    shared = mmap(0, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    out = aligned_alloc(4096, MAX_BYTES), in = aligned_alloc(4096, MAX_BYTES);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    check(!bind(listener, (void *)&address, length) && !listen(listener, 1) &&
              !getsockname(listener, (void *)&address, &length),
          "listen");
    cpu_set_t allowed, mine;
    sched_getaffinity(0, sizeof allowed, &allowed);
    check(CPU_COUNT(&allowed) >= 2, "two CPUs are needed");
    pid_t child = fork();
    side = child == 0, peer = side ? getppid() : child;
    CPU_ZERO(&mine);
    for (int cpu = 0, seen = 0; seen <= side; cpu++)
        if (CPU_ISSET(cpu, &allowed) && seen++ == side) CPU_SET(cpu, &mine);
    sched_setaffinity(0, sizeof mine, &mine);
    if (argc > 1) {
        latency("cache_line", cache_line, 10000);
        return side ? 0 : wait(0) < 0;
    }
    memset(out, 1, MAX_BYTES), memset(in, 2, MAX_BYTES);
    tcp = side ? socket(AF_INET, SOCK_STREAM, 0) : accept(listener, 0, 0);
    if (side) check(!connect(tcp, (void *)&address, length), "connect");
    setsockopt(tcp, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);

    latency("cache_line", cache_line, 50000);
    double each_window = seconds_each(slot_window, 8, 10000);
    if (!side) printf("slot_ring_M/s 8 %.1f\n", WINDOW / each_window / 1e6);
    bandwidth("local_memcpy", local_memcpy);
    bandwidth("two_copy_pipeline", two_copy_pipeline);
    bandwidth("cma_pull", cma_pull);
    bandwidth("cma_both_sides", cma_both_sides);
    bandwidth("shared_both_sides", shared_both_sides);
    latency("tcp", tcp_ping, 1000);
    bandwidth("tcp_stream", tcp_stream);
    if (!side) wait(0);
}
