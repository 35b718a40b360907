/* One MPI program with many scenarios. Each checks its own results, and aborts the job if one is wrong. */
#ifndef SCENARIOS_H
#define SCENARIOS_H

#include <mpi.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#define WORLD MPI_COMM_WORLD
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

extern int rank, size;

_Noreturn void fail(const char *file, int line, const char *condition);

/* Bytes that differ with the seed and with their place. */
void fill(unsigned char *bytes, size_t length, unsigned seed);
int holds(const unsigned char *bytes, size_t length, unsigned seed);
unsigned char *filled(size_t length, unsigned seed);

/* Words are files in the job's folder, so they pass between ranks and the test with no MPI call. */
void tell(const char *word);
int was_told(const char *word);
void await(const char *word);

/* Every pair of ranks swaps a checked message of this length. */
void swap_with_all(size_t length, unsigned seed);

/* `number` is the scenario's argument, or 0. */
typedef void scenario(long number);
scenario exchange, huge, flood, silent_sender, one_sided, rounds, host_program, ring, stopped, death, until_told;
scenario passive_target;

#endif
