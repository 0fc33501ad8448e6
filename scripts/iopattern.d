/*
 * Shows how much of each device's I/O is random. An I/O is sequential if it
 * starts where the previous one submitted to that device ended. The first I/O
 * on each device is neither random nor sequential.
 */
#pragma tool summary "Show how much block I/O is random and how much sequential"
#pragma tool group "Block I/O"
#pragma tool filter device
#pragma tool interval 1s
#pragma tool column ios "Reads and writes submitted in the interval"
#pragma tool column percent_random "Random I/Os, as a percentage of random and sequential ones together"
#pragma tool example "tracer iopattern --interval 5s" "A table every five seconds"

uint64_t next[dev_t];

io:::start
/args[0]->b_selected && args[0]->b_flags & (B_READ | B_WRITE)/
{
	this->device = args[1]->dev_statname;
	this->expected = next[args[0]->b_edev];
	next[args[0]->b_edev] = args[0]->b_blkno + args[0]->b_bcount / 512;

	@ios[device: this->device] = count();
	@bytes[device: this->device] = sum(args[0]->b_bcount);
	@mean_size[device: this->device] = avg(args[0]->b_bcount);
	if (this->expected) {
		this->random = args[0]->b_blkno != this->expected;
		@random[device: this->device] = sum(this->random);
		@sequential[device: this->device] = sum(!this->random);
		@percent_random[device: this->device] = avg(100 * this->random);
	}
}

END
{
	table(@ios, @random, @sequential, @percent_random, @bytes, @mean_size);
}
