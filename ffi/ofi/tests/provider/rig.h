/* Endpoints for the scenarios. Each has its own domain, and waiting for one makes progress on all. */
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define EQUAL(found, expected) check_equal((long long)(found), (long long)(expected), #found, __FILE__, __LINE__)
#define CHECK(condition) EQUAL(!!(condition), 1)
#define OK(call) EQUAL(call, 0)
#define RETRY(call)                                                                                                    \
    do {                                                                                                               \
        ssize_t result;                                                                                                \
        while ((result = (call)) == -FI_EAGAIN) progress();                                                            \
        check_equal(result, 0, #call, __FILE__, __LINE__);                                                             \
    } while (0)
#define CONTEXT(number) ((void *)(uintptr_t)(number))

/* A message of LARGE bytes goes by rendezvous on every route. */
enum { API = FI_VERSION(1, 17), NAME_LEN = 64, LARGE = 3 << 19 };

/* Zeros give every capability, FI_THREAD_SAFE, manual progress, and an entry for each operation. */
struct options {
    uint64_t caps, bind_flags;
    enum fi_threading threading;
    enum fi_wait_obj wait_obj;
    int mr_mode;
    uint64_t op_flags;
    enum fi_progress progress;
};

struct side {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_cntr *outbound, *inbound;
    struct fid_ep *ep;
    char name[NAME_LEN];
};

void check_equal(long long found, long long expected, const char *what, const char *file, int line);
struct fi_info *new_hints(void);

/* All but the endpoint. Sides are closed when the scenario returns. */
struct side *open_domain(struct options options);
struct side *open_side(struct options options);
/* Two sides, each of which has the other at address 0. */
void open_pair(struct side **a, struct side **b, struct options options);
fi_addr_t introduce(struct side *to, const char *name);
void close_endpoint(struct side *side);
/* Closes every side, as the end of a scenario does. */
void close_all(void);
struct fid_mr *expose(struct side *side, void *start, size_t len, uint64_t access, uint64_t key);

void progress(void);
double now(void);
/* The next entry, which must have this context. */
struct fi_cq_tagged_entry completion(struct side *side, int context);
struct fi_cq_err_entry failure(struct side *side, int context, int error);
const char *explanation(struct side *side, struct fi_cq_err_entry entry);
/* Makes progress for a while, in which no entry may come. */
void quiet(struct side *side);

/* New bytes that differ by place and by seed. */
char *pattern(size_t len, int seed);
