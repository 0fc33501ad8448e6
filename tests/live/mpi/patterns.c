// Ways in which four ranks talk. Rank 2 is slow in each.
#include <mpi.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ROUNDS = 5, SLOW = 2, ROWS = 16 };
static int rank, size;
static double data[ROWS * ROWS], spare[4][ROWS * ROWS];

static void work(void)
{
	usleep(rank == SLOW ? 150000 : 1000);
}

// 800 bytes to the next rank, in a communicator that numbers them backwards.
static void ring(void)
{
	MPI_Comm backwards;
	MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &backwards);
	int own = size - 1 - rank, next = (own + size - 1) % size, previous = (own + 1) % size;
	for (int round = 0; round < ROUNDS; round++) {
		if (rank > 0)
			MPI_Recv(data, 200, MPI_DOUBLE, previous, 7, backwards, MPI_STATUS_IGNORE);
		work();
		MPI_Send(data, 100, MPI_DOUBLE, next, 7, backwards);
		if (rank == 0)
			MPI_Recv(data, 200, MPI_DOUBLE, previous, 7, backwards, MPI_STATUS_IGNORE);
	}
	MPI_Comm_free(&backwards);
}

// On a square: a row of 128 bytes up or down, and two columns, which are 256, sideways.
static void halo(void)
{
	MPI_Comm grid;
	MPI_Datatype column;
	MPI_Request requests[8];
	int near[4];
	MPI_Cart_create(MPI_COMM_WORLD, 2, (int[]){2, 2}, (int[]){0, 0}, 0, &grid);
	MPI_Cart_shift(grid, 0, 1, &near[0], &near[1]);
	MPI_Cart_shift(grid, 1, 1, &near[2], &near[3]);
	MPI_Type_vector(ROWS, 1, ROWS, MPI_DOUBLE, &column);
	MPI_Type_commit(&column);
	static double wide[2 * ROWS * ROWS];
	for (int round = 0; round < ROUNDS; round++) {
		work();
		for (int side = 0; side < 4; side++) {
			MPI_Irecv(spare[side], 2 * ROWS, MPI_DOUBLE, near[side], 0, grid, &requests[side]);
			MPI_Isend(wide, side < 2 ? ROWS : 2, side < 2 ? MPI_DOUBLE : column, near[side], 0, grid, &requests[4 + side]);
		}
		MPI_Waitall(8, requests, MPI_STATUSES_IGNORE);
		MPI_Allreduce(MPI_IN_PLACE, data, 1, MPI_DOUBLE, MPI_MAX, grid);
	}
}

// Each worker sends as many doubles as its rank, and gets one int back.
static void master(void)
{
	for (int round = 0; round < ROUNDS; round++) {
		if (rank > 0) {
			work();
			MPI_Send(data, rank, MPI_DOUBLE, 0, round, MPI_COMM_WORLD);
			MPI_Recv(data, 1, MPI_INT, 0, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
			continue;
		}
		MPI_Status status;
		MPI_Request requests[2];
		int index;
		MPI_Recv(data, 9, MPI_DOUBLE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
		if (status.MPI_TAG != round || status.MPI_SOURCE < 1)
			abort();
		for (int each = 0; each < 2; each++)
			MPI_Irecv(spare[each], 9, MPI_DOUBLE, MPI_ANY_SOURCE, round, MPI_COMM_WORLD, &requests[each]);
		for (int each = 0; each < 2; each++)
			MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
		for (int worker = 1; worker < size; worker++)
			MPI_Ssend(&round, 1, MPI_INT, worker, 9, MPI_COMM_WORLD);
	}
}

// In each round 8, 16, 24 and 32 bytes to the next rank, each by other means.
static void rarer(void)
{
	int next = (rank + 1) % size, previous = (rank + size - 1) % size, is_ready, count, indices[2];
	MPI_Comm copy;
	MPI_Request kept[2], request;
	MPI_Message message;
	MPI_Comm_dup(MPI_COMM_WORLD, &copy);
	MPI_Send_init(data, 1, MPI_DOUBLE, next, 0, copy, &kept[0]);
	MPI_Recv_init(spare, 1, MPI_DOUBLE, previous, 0, copy, &kept[1]);
	for (int round = 0; round < ROUNDS; round++) {
		work();
		MPI_Isend(data, 2, MPI_DOUBLE, next, 0, MPI_COMM_WORLD, &request);
		MPI_Mprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
		MPI_Mrecv(spare, 2, MPI_DOUBLE, &message, MPI_STATUS_IGNORE);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		MPI_Startall(2, kept);
		do
			MPI_Testsome(2, kept, &count, indices, MPI_STATUSES_IGNORE);
		while (count != MPI_UNDEFINED);
		MPI_Sendrecv_replace(data, 3, MPI_DOUBLE, next, 1, previous, 1, copy, MPI_STATUS_IGNORE);
		MPI_Isend(data, 4, MPI_DOUBLE, next, 2, copy, &request);
		MPI_Probe(previous, 2, copy, MPI_STATUS_IGNORE);
		MPI_Recv(spare, 4, MPI_DOUBLE, previous, 2, copy, MPI_STATUS_IGNORE);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		MPI_Irecv(spare, 1, MPI_DOUBLE, previous, 99, copy, &request);
		MPI_Cancel(&request);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		MPI_Ibarrier(copy, &request);
		do
			MPI_Test(&request, &is_ready, MPI_STATUS_IGNORE);
		while (!is_ready);
	}
	MPI_Request_free(&kept[0]);
	MPI_Request_free(&kept[1]);
}

// The ring again, on the second of two copies of the world. Each rank polls in a way of its own.
static void polling(void)
{
	MPI_Comm copies[2];
	MPI_Request requests[2];
	for (int each = 0; each < 2; each++)
		MPI_Comm_idup(MPI_COMM_WORLD, &copies[each], &requests[each]);
	MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
	MPI_Iprobe(0, 0, copies[rank % 2], &(int){0}, MPI_STATUS_IGNORE);
	for (int round = 0; round < ROUNDS; round++) {
		int is_ready = 0, is_other;
		MPI_Irecv(spare, 100, MPI_DOUBLE, (rank + size - 1) % size, 0, copies[1], requests);
		if (rank == 0)
			MPI_Send(data, 100, MPI_DOUBLE, 1, 0, copies[1]);
		while (!is_ready) {
			if (rank == 0)
				MPI_Request_get_status(requests[0], &is_ready, MPI_STATUS_IGNORE);
			else
				MPI_Test(requests, &is_ready, MPI_STATUS_IGNORE);
			if (rank == 1 && !is_ready)
				MPI_Iprobe(0, 0, copies[0], &is_other, MPI_STATUS_IGNORE);
			if (rank == 3 && !is_ready)
				usleep(200);
		}
		MPI_Wait(requests, MPI_STATUS_IGNORE);
		work();
		if (rank > 0)
			MPI_Send(data, 100, MPI_DOUBLE, (rank + 1) % size, 0, copies[1]);
	}
}

// Rank 0 sends a message that nobody takes. With `stuck`, rank 1 waits for another.
static void astray(int is_stuck)
{
	if (rank == 0)
		MPI_Send(data, 1, MPI_DOUBLE, 1, 1, MPI_COMM_WORLD);
	if (rank == 1 && is_stuck) {
		puts("stuck");
		fflush(stdout);
		MPI_Recv(data, 1, MPI_DOUBLE, 0, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	}
}

// A ring in a callback of MPI_Finalize, where libraries tidy up.
static int last_words(MPI_Comm comm, int key, void *value, void *state)
{
	for (int round = 0; round < ROUNDS; round++)
		MPI_Sendrecv(data, 100, MPI_DOUBLE, (rank + 1) % size, 0, spare, 100, MPI_DOUBLE, (rank + size - 1) % size, 0,
			     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	return MPI_Barrier(MPI_COMM_WORLD);
}

static jmp_buf back;

static void leap(MPI_Comm *comm, int *error, ...)
{
	longjmp(back, 1);
}

// It overwrites the frames of a call that has been left.
static __attribute__((noinline)) void deeper(int depth)
{
	volatile double rubbish[10];
	for (int at = 0; at < 10; at++)
		rubbish[at] = 1.5;
	if (depth)
		deeper(depth - 1);
	else
		MPI_Barrier(MPI_COMM_WORLD);
	rubbish[0] = 0;
}

// First an error handler leaves by longjmp.
static void farewell(void)
{
	MPI_Errhandler handler;
	MPI_Comm_create_errhandler(leap, &handler);
	MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
	if (!setjmp(back))
		MPI_Send(data, 1, MPI_DOUBLE, size, 0, MPI_COMM_WORLD);
	deeper(300);

	int key;
	MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, last_words, &key, NULL);
	MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	if (!strcmp(argv[1], "ring"))
		ring();
	else if (!strcmp(argv[1], "halo"))
		halo();
	else if (!strcmp(argv[1], "master"))
		master();
	else if (!strcmp(argv[1], "rarer"))
		rarer();
	else if (!strcmp(argv[1], "polling"))
		polling();
	else if (!strcmp(argv[1], "farewell"))
		farewell();
	else
		astray(!strcmp(argv[1], "stuck"));
	return MPI_Finalize();
}
