/* qibemu-mpicheck: every rank of an MPI job sends to every other, and checks every byte that it gets. */
#include <mpi.h>
#include <stdio.h>

#include "message.h"

enum { LARGEST = 1 << 20 };

static const int sizes[] = { 0, 1, 13, 2048, 20001, 70003, LARGEST };

int main(int argc, char **argv)
{
	uint8_t *message = new_buffer(LARGEST), *place = new_buffer(LARGEST), *scratch = new_buffer(LARGEST);
	int rank, ranks, checked = 0, total;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
		for (int distance = 1; distance < ranks; distance++, checked++) {
			int to = (rank + distance) % ranks, from = (rank + ranks - distance) % ranks;

			compose(message, sizes[i], checked * ranks + rank);
			expect_message(place, sizes[i]);
			MPI_Sendrecv(message, sizes[i], MPI_BYTE, to, 0, place, sizes[i], MPI_BYTE, from, 0, MPI_COMM_WORLD,
				     MPI_STATUS_IGNORE);
			verify(place, sizes[i], checked * ranks + from, scratch);
		}
	}
	MPI_Reduce(&checked, &total, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
	if (rank == 0)
		printf("%d messages between %d ranks: all intact\n", total, ranks);
	return MPI_Finalize();
}
