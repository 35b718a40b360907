// A rank for ranks.rs, on the C library. Its arguments are one step: send or recv, a rank, a tag, a space and a length.
#include <nearwire.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **arguments) {
    nw_job_t *job;
    nw_job_info_t info = NW_INIT(nw_job_info_t);
    if (count != 6 || nw_job_open(NULL, 0, &job) != NW_OK || nw_job_info(job, &info) != NW_OK ||
        nw_job_barrier(job, NW_SECONDS(60)) != NW_OK) {
        fprintf(stderr, "cannot join the job: %s\n", nw_last_error());
        return 1;
    }
    nw_peer_t peer = info.peers[atoi(arguments[2])];
    nw_tag_t tag = NW_TAG(atoi(arguments[3]), atoi(arguments[4]));
    size_t length = strtoul(arguments[5], NULL, 10);
    void *buffer = calloc(1, length);
    nw_result_t result = strcmp(arguments[1], "send") == 0
                             ? nw_send(info.endpoint, peer, tag, buffer, length, NULL, NW_FOREVER)
                             : nw_recv(info.endpoint, peer, tag, NW_MATCH_EXACT, buffer, length, NULL, NW_FOREVER);
    if (result != NW_OK) fprintf(stderr, "%s\n", nw_last_error());
    for (;;) pause();
}
