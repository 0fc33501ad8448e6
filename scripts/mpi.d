/*
 * Shows how the ranks of an MPI program spend their time, what they send each
 * other, and which rank the others wait for.
 *
 * Give it the launcher, or start one tracer for each rank and join their JSON
 * files with `tracer merge`. It suits Open MPI and MPICH, from any language. The
 * program needs no relinking: tracer preloads a small library.
 *
 * Messages are those of point-to-point calls. --format svg draws their bytes, and
 * --format perfetto gives a timeline with an arrow for each.
 */
#pragma tool summary "Find the slow rank of an MPI program, and show its messages"
#pragma tool group "Functions"
#pragma tool option history size 512m "The memory for calls and messages, from which waits are worked out"
#pragma tool column compute "Time between MPI calls, from MPI_Init to MPI_Finalize"
#pragma tool column blocked "The part of that spent asleep, as for a disk"
#pragma tool column runnable "The part of that spent waiting for a CPU"
#pragma tool column mpi "Time in MPI calls, other than MPI_Init"
#pragma tool column waited "Time spent waiting for other ranks, in a call or in a loop that polls"
#pragma tool column caused "The time that other ranks waited because of this one"
#pragma tool example "tracer mpi --user alice -- mpirun -n 4 ./solver" "All the ranks on this host"
#pragma tool example "tracer mpi --format perfetto -o run.pftrace -- mpirun -n 4 ./solver" "A timeline"
#pragma D option report=mpi
#pragma D option history=$history
#pragma D option bufsize=32m

#pragma D if $target == "0"
#pragma D error mpi needs a program: give its launcher, as in -- mpirun -n 4 ./solver
#pragma D endif

/* Ranks are stored as 1 more, so that 0 means none. */
int rank_of[pid_t];
self int rank;
/* The call that is under way. */
self char call[32];
self nsec_t entered;
/* It numbers the thread's rows, so that a lost one is noticed. */
self uint64_t rows;

/* A thread that polls can give up its CPU a million times. */
inline nsec_t shortest_shown = 100000;

mpi$target:::init
/selected/
{
	rank_of[pid] = arg0 + 1;
	row(mpi_rank: (int)arg0, pid, size: arg1, job: arg2);
}

mpi$target:::call-entry
/selected/
{
	self->call = copyinstr(arg1, 31);
	self->entered = timestamp;
}

mpi$target:::send
/selected/
{
	@sent_bytes[from: (int)arg0, to: (int)arg1] = sum(arg2);
	@sent_messages[from: (int)arg0, to: (int)arg1] = count();
}

mpi$target:::send,
mpi$target:::receive,
mpi$target:::probe,
mpi$target:::collective,
mpi$target:::complete
/selected/
{
	row(mpi_event: (char)(probename == "complete" ? 'd' : probename[0]), pid, tid, serial: ++self->rows,
	    peer: (int)arg1, size: arg2, tag: (int)arg3, communicator: arg4, order: arg5, start_ns: arg6);
}

mpi$target:::call-return
/selected/
{
	this->call = copyinstr(arg1, 31);
	self->rank = this->call == "MPI_Finalize" ? 0 : arg0 + 1;
	self->entered = 0;
	@calls[rank: (int)arg0, call: this->call] = sum(arg2);
	@call_ns[rank: (int)arg0, call: this->call] = sum(arg3);
	@compute_ns[rank: (int)arg0] = sum(arg4);
	if (arg6) {
		row(mpi_call: this->call, pid, tid, serial: ++self->rows, duration_ns: arg6, end_ns: arg5, time_ns: timestamp);
	}
}

sched:::slept
/self->rank && !self->entered/
{
	@blocked_ns[rank: self->rank - 1] = sum(args[0]);
}

sched:::waited
/self->rank && !self->entered/
{
	@runnable_ns[rank: self->rank - 1] = sum(args[0]);
}

sched:::slept,
sched:::waited
/self->rank && args[0] >= shortest_shown/
{
	row(mpi_state: probename == "slept" ? "blocked" : "runnable", pid, tid, duration_ns: args[0], time_ns: timestamp);
}

io:::done
/rank_of[args[0]->b_pid] && !args[0]->b_duplicate/
{
	row(mpi_io: args[0]->b_op, pid: args[0]->b_pid, duration_ns: args[0]->b_latency, time_ns: timestamp,
	    device: args[1]->dev_statname, size: args[0]->b_bcount, path: args[2]->fi_pathname);
}

sched:::thread-end
/self->entered/
{
	unfinished(self->entered, rank: self->rank - 1, call: stringof(self->call));
}

mpi$target:::finalize
/selected/
{
	rank_of[pid] = 0;
}
