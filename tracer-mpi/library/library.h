/*
 * What the library's files share.
 *
 * One build serves Open MPI and every MPI that has MPICH's binary interface, so no mpi.h is used.
 * Each argument of an MPI function is a word, and abi.c says what the words mean.
 */
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uintptr_t word;

/* No MPI function has more. Passing on more than a caller gave does no harm. */
#define PARAMETERS word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, word k, word l, word m
#define SPREAD(all) all[0], all[1], all[2], all[3], all[4], all[5], all[6], all[7], all[8], all[9], all[10], all[11], all[12]
typedef int (*mpi_function)(PARAMETERS);

/* A USDT probe, with its note written as systemtap's format has it. */
#define PROBE(name, ...) PROBE_OF_8(name, __VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define PROBE_OF_8(name, a, b, c, d, e, f, g, h, ...) \
	__asm__ volatile( \
		"1: nop\n" \
		".pushsection .note.stapsdt, \"\", \"note\"\n" \
		".balign 4\n" \
		".4byte 8, 3f - 2f, 3\n" \
		".asciz \"stapsdt\"\n" \
		"2: .8byte 1b, 0, 0\n" \
		".asciz \"mpi\"\n" \
		".asciz \"" name "\"\n" \
		".asciz \"-8@%0 -8@%1 -8@%2 -8@%3 -8@%4 -8@%5 -8@%6 -8@%7\"\n" \
		"3: .balign 4\n" \
		".popsection\n" \
		:: "r"((int64_t)(a)), "r"((int64_t)(b)), "r"((int64_t)(c)), "r"((int64_t)(d)), \
		   "r"((int64_t)(e)), "r"((int64_t)(f)), "r"((int64_t)(g)), "r"((int64_t)(h)) \
		: "memory")

/* abi.c */

struct abi {
	/* As in its bindings, or NULL until one is known. */
	void *identity;
	size_t handle_size, status_size;
	/* Where a status has the source, which the tag follows. */
	size_t source_offset;
	word world, no_comm, byte, no_status, empty_request;
	int no_process;
};
extern struct abi abi;

/* Large enough for either kind. */
struct status {
	uint64_t words[3];
};

struct envelope {
	int source, tag;
	int64_t bytes;
};

/* The function that a caller would have reached without us. */
struct binding {
	mpi_function real;
	/* Where it was found, and the `PMPI_Init` there, which tells one MPI from another. */
	void *scope, *identity;
};

/* `global` keeps what is the same for every caller. */
struct binding bind(struct binding *global, const char *name, void *caller);
/* Makes it the MPI that is traced, if it is of a known kind. */
void recognise(const struct binding *binding);
word handle(word argument);
word handle_at(word array, size_t index);
bool is_complete_send(word request);
int64_t bytes_of(int64_t count, word type);
/* False if nothing was received. */
bool read_status(void *status, struct envelope *envelope);
/* Only the status of a request says. */
bool is_cancelled(void *status);
/* Calls one of MPI's functions for our own purposes, and tells whether it succeeded. */
#define ASK(name, ...) ({ static mpi_function found; ask(&found, "PMPI_" #name, (word[13]){__VA_ARGS__}); })
bool ask(mpi_function *found, const char *name, word *arguments);

/* frames.c */

/* A frame's stack pointer, and where the call that it is making returns to. */
struct frame {
	word stack, address;
};

/* Whether a frame above ours is known to be no longer on the stack. */
bool has_gone(struct frame frame);

/* calls.c */

struct call;

struct function {
	const char *name;
	/* Makes the call, by `proceed`, and fires the probes for what it did. */
	void (*handle)(struct call *);
	/* The positions of arguments, which each handler uses in its own way. */
	int8_t first, second;
	/* Whether its counts have 64 bits. */
	bool is_large;
	/* Whether it only asks if something is ready. */
	bool is_poll;
};

struct call {
	const struct function *function;
	struct binding binding;
	word arguments[13];
	int result;
	uint64_t start;
	/* It only asked whether something was ready, and nothing was. */
	bool is_fruitless;
};

/* In MPI_COMM_WORLD, or -1 outside MPI_Init and MPI_Finalize. */
extern int rank;

int wrap(struct call *call);
bool proceed(struct call *call);
uint64_t now(void);
void lock(void);
void unlock(void);
void timed(struct call *);
void initialise(struct call *);
void finalise(struct call *);

/* comms.c */

struct comm {
	word handle;
	/* The same in each of its members. */
	uint64_t id;
	/* How many collective calls it has had, and how many copies by `MPI_Comm_idup`. */
	uint64_t collectives;
	uint64_t copies;
	int members, peers, users;
	struct comm *next;
	/* Each peer's rank in MPI_COMM_WORLD, or -1. */
	int world[];
};

/* Its user must `release` it. NULL if MPI would not describe it. */
struct comm *comm_of(word argument);
void retain(struct comm *comm);
void release(struct comm *comm);
int world_rank(const struct comm *comm, int peer);
void creates_comm(struct call *);
void copies_comm(struct call *);
void frees_comm(struct call *);

/* messages.c */

uint64_t arrive(struct comm *comm);
void sends(struct call *);
void receives(struct call *);
void exchanges(struct call *);
void probes(struct call *);
void begins_exchange(struct call *);
void sends_in_parts(struct call *);
void peeks(struct call *);
void starts(struct call *);
void completes(struct call *);
void frees_request(struct call *);
void collects(struct call *);

/* The `first` of `sends`, `receives` and `probes`. */
enum { BLOCKING, IMMEDIATE, PERSISTENT };
/* The `first` of `completes`. Its `second` is whether it has a flag. */
enum { ONE, ALL, ANY, SOME };
