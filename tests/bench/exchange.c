// One rank sends to itself, and prints the nanoseconds for each MPI_Sendrecv.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	long count = atol(argv[1]), sent = 0, taken;
	double start = MPI_Wtime();
	for (long each = 0; each < count; each++)
		MPI_Sendrecv(&sent, 1, MPI_LONG, 0, 0, &taken, 1, MPI_LONG, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	fprintf(stderr, "each %f\n", (MPI_Wtime() - start) * 1e9 / count);
	return MPI_Finalize();
}
