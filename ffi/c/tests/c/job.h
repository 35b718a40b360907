// A job of forked processes.
#ifndef JOB_H
#define JOB_H

#include "check.h"

#include <netinet/in.h>

enum { RANKS = 3 };

// Forks the other ranks, and joins. The port stays bound, and not listening, so that no other test is given it.
static inline nw_job_t *join(nw_job_info_t *info, pid_t *children) {
    struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int held = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(setsockopt(held, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0);
    CHECK(bind(held, (struct sockaddr *)&place, sizeof place) == 0);
    CHECK(getsockname(held, (struct sockaddr *)&place, &(socklen_t){sizeof place}) == 0);
    char root[32];
    snprintf(root, sizeof root, "127.0.0.1:%d", ntohs(place.sin_port));
    CHECK(setenv("NEARWIRE_KEY", "a key for this test alone", 1) == 0);
    uint32_t rank = RANKS - 1;
    while (rank > 0 && (children[rank] = fork_with_deadline()) != 0) rank--;
    nw_job_t *job;
    OK(nw_job_join(NULL, mode(), rank, RANKS, root, &job));
    OK(nw_job_info(job, info));
    CHECK(info->rank == rank && info->size == RANKS);
    return job;
}

#endif
