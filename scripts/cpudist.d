/*
 * Shows how long threads stay on a CPU each time they get one, and how long
 * they then stay off it, whether blocked or waiting to run. Many short periods
 * suggest lock contention or small I/O.
 *
 * A period that began before tracing started, or was still going when it
 * stopped, has no known length. Such periods are left out of the histograms,
 * and listed after them.
 */
#pragma tool summary "Show how long threads stay on and off a CPU, as histograms"
#pragma tool group "Scheduler"
#pragma tool column cut "The kind of period that was only partly traced: on-cpu or off-cpu"
#pragma tool column spells "How many such periods there were"
#pragma tool column traced "How much of their time was traced"
#pragma tool example "tracer cpudist -- make" "A command and its children"
#pragma tool example "tracer cpudist --comm postgres --duration 10s" "Every thread of that name"

self nsec_t slept;
self int earlier;

sched:::ran
/!args[1] && selected/
{
	@on_cpu_ns = hdr(args[0]);
}

sched:::ran
/args[1] && selected/
{
	@spells[cut: "on-cpu"] = count();
	@traced[cut: "on-cpu"] = sum(args[0]);
}

sched:::slept
/selected/
{
	self->slept = args[0];
	self->earlier = args[1];
}

sched:::waited,
sched:::slept
/(probename == "waited" || args[1] & SPELL_UNFINISHED) && selected/
{
	if (args[1] || self->earlier) {
		@spells[cut: "off-cpu"] = count();
		@traced[cut: "off-cpu"] = sum(probename == "waited" ? self->slept + args[0] : args[0]);
	} else {
		@off_cpu_ns = hdr(self->slept + args[0]);
	}
	self->slept = 0;
	self->earlier = 0;
}

/* At the end of tracing, the results include these periods. */
sched:::unfinished
/selected && !(args[1] & SPELL_UNFINISHED)/
{
	unfinished(args[1] & SPELL_EARLIER ? 0 : timestamp - args[0], comm: procname,
	    state: args[2] ? "running" : threadstate == "R" ? "runnable" : "blocked");
}

END
{
	table(@on_cpu_ns);
	table(@off_cpu_ns);
	table(@spells, @traced);
}
