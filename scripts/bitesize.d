/*
 * Shows the sizes of the reads and writes that each program sends to its disks,
 * before the kernel merges or splits them. Writeback is charged to the program
 * that dirtied the data.
 */
#pragma tool summary "Show the sizes of block I/O by program"
#pragma tool group "Block I/O"
#pragma tool filter device
#pragma tool example "tracer bitesize --device sda" "One disk"

io:::start
/args[0]->b_selected && !args[0]->b_duplicate && args[0]->b_flags & (B_READ | B_WRITE)/
{
	@size[comm: args[0]->b_owner] = quantize(args[0]->b_bcount);
}

END
{
	table(@size);
}
