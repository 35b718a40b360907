#include "rig.h"

#include <dlfcn.h>
#include <stdio.h>
#include <time.h>

static struct side sides[4];
static int side_count;

void check_equal(long long found, long long expected, const char *what, const char *file, int line) {
    if (found == expected) return;
    fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", file, line, what, found, expected);
    _Exit(1);
}

struct fi_info *new_hints(void) {
    struct fi_info *hints = fi_allocinfo();
    hints->fabric_attr->prov_name = strdup("nearwire");
    return hints;
}

struct side *open_domain(struct options options) {
    struct side *side = &sides[side_count++];
    struct fi_info *hints = new_hints();
    hints->caps = options.caps;
    hints->tx_attr->op_flags = options.op_flags;
    hints->domain_attr->threading = options.threading;
    hints->domain_attr->data_progress = options.progress;
    hints->domain_attr->mr_mode = options.mr_mode;
    OK(fi_getinfo(API, NULL, NULL, 0, hints, &side->info));
    fi_freeinfo(hints);
    OK(fi_fabric(side->info->fabric_attr, &side->fabric, NULL));
    OK(fi_domain(side->fabric, side->info, &side->domain, NULL));
    OK(fi_av_open(side->domain, &(struct fi_av_attr){0}, &side->av, NULL));
    struct fi_cq_attr queue = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = options.wait_obj};
    OK(fi_cq_open(side->domain, &queue, &side->cq, NULL));
    struct fi_cntr_attr counter = {.wait_obj = FI_WAIT_UNSPEC};
    OK(fi_cntr_open(side->domain, &counter, &side->outbound, NULL));
    OK(fi_cntr_open(side->domain, &counter, &side->inbound, NULL));
    return side;
}

struct side *open_side(struct options options) {
    struct side *side = open_domain(options);
    OK(fi_endpoint(side->domain, side->info, &side->ep, NULL));
    OK(fi_ep_bind(side->ep, &side->av->fid, 0));
    OK(fi_ep_bind(side->ep, &side->cq->fid, FI_TRANSMIT | FI_RECV | options.bind_flags));
    OK(fi_ep_bind(side->ep, &side->outbound->fid, FI_SEND | FI_READ | FI_WRITE));
    OK(fi_ep_bind(side->ep, &side->inbound->fid, FI_RECV));
    OK(fi_enable(side->ep));
    OK(fi_getname(&side->ep->fid, side->name, &(size_t){NAME_LEN}));
    return side;
}

void open_pair(struct side **a, struct side **b, struct options options) {
    *a = open_side(options);
    *b = open_side(options);
    EQUAL(introduce(*a, (*b)->name), 0);
    EQUAL(introduce(*b, (*a)->name), 0);
}

fi_addr_t introduce(struct side *to, const char *name) {
    fi_addr_t address;
    EQUAL(fi_av_insert(to->av, name, 1, &address, 0, NULL), 1);
    return address;
}

void close_endpoint(struct side *side) {
    if (side->ep) OK(fi_close(&side->ep->fid));
    side->ep = NULL;
}

struct fid_mr *expose(struct side *side, void *start, size_t len, uint64_t access, uint64_t key) {
    struct fid_mr *region;
    OK(fi_mr_reg(side->domain, start, len, access, 0, key, 0, &region, NULL));
    return region;
}

void progress(void) {
    for (int i = 0; i < side_count; i++) fi_cq_read(sides[i].cq, NULL, 0);
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static ssize_t await_entry(struct side *side, struct fi_cq_tagged_entry *entry) {
    ssize_t result;
    for (double end = now() + 30; (result = fi_cq_read(side->cq, entry, 1)) == -FI_EAGAIN && now() < end;) progress();
    return result;
}

struct fi_cq_tagged_entry completion(struct side *side, int context) {
    struct fi_cq_tagged_entry entry;
    EQUAL(await_entry(side, &entry), 1);
    EQUAL(entry.op_context, context);
    return entry;
}

struct fi_cq_err_entry failure(struct side *side, int context, int error) {
    struct fi_cq_err_entry entry = {0};
    EQUAL(await_entry(side, &(struct fi_cq_tagged_entry){0}), -FI_EAVAIL);
    EQUAL(fi_cq_readerr(side->cq, &entry, 0), 1);
    EQUAL(entry.op_context, context);
    EQUAL(entry.err, error);
    return entry;
}

const char *explanation(struct side *side, struct fi_cq_err_entry entry) {
    return fi_cq_strerror(side->cq, entry.prov_errno, entry.err_data, NULL, 0);
}

void quiet(struct side *side) {
    for (double end = now() + 0.02; now() < end;) progress();
    EQUAL(fi_cq_read(side->cq, &(struct fi_cq_tagged_entry){0}, 1), -FI_EAGAIN);
}

char *pattern(size_t len, int seed) {
    char *bytes = malloc(len);
    for (size_t at = 0; at < len; at++) bytes[at] = (char)(at % 251 + seed);
    return bytes;
}

void close_all(void) {
    for (struct side *side = sides; side < sides + side_count; side++) {
        close_endpoint(side);
        struct fid *objects[] = {&side->inbound->fid, &side->outbound->fid, &side->cq->fid,
                                 &side->av->fid,      &side->domain->fid,   &side->fabric->fid};
        for (int i = 0; i < 6; i++) OK(fi_close(objects[i]));
        fi_freeinfo(side->info);
    }
    side_count = 0;
}

int main(int argc, char **argv) {
    void (*scenario)(void) = argc == 2 ? dlsym(RTLD_DEFAULT, argv[1]) : NULL;
    CHECK(scenario);
    scenario();
    close_all();
}
