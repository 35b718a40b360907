// A small MPI-style runtime on nearwire. As in MPI by default, any error ends the process.
#ifndef RUNTIME_H
#define RUNTIME_H

#include <nearwire.h>

// As a source or a tag. Tags are otherwise from 0 up.
#define RT_ANY (-1)

typedef struct {
    int rank, size;
    // Keeps this communicator's messages apart from those of any other that its ranks are in.
    uint32_t context;
    nw_group_t group;
    const nw_peer_t *peers;
} rt_comm_t;

typedef struct {
    int source, tag;
    size_t length;
} rt_status_t;

// Joins the job, and gives the communicator of all its ranks.
const rt_comm_t *rt_init(void);
void rt_finalize(void);

// Makes a communicator of the ranks that give the same colour. Every rank of `comm` calls it.
rt_comm_t *rt_split(const rt_comm_t *comm, int colour);
void rt_free(rt_comm_t *comm);

void rt_send(const rt_comm_t *comm, int destination, int tag, const void *buffer, size_t length);
rt_status_t rt_recv(const rt_comm_t *comm, int source, int tag, void *buffer, size_t capacity);
rt_status_t rt_probe(const rt_comm_t *comm, int source, int tag);

void rt_barrier(const rt_comm_t *comm);
// Replaces each number with its sum over the ranks.
void rt_allreduce(const rt_comm_t *comm, double *numbers, size_t count);

#endif
