/*
 * Shows each program as it starts, however briefly it lives.
 *
 * A process that forks and runs no new program is not shown. --comm tests the
 * new program's name.
 */
#pragma tool summary "Show each new program, with its arguments"
#pragma tool group "Processes"
#pragma tool column ppid "The parent"
#pragma tool column uid "The real user"
#pragma tool column command "The arguments, joined by spaces; past 4 KiB they end in ..."
#pragma tool example "tracer execsnoop" "Find short-lived processes that top misses"
#pragma tool example "tracer execsnoop -- ./configure" "Everything that a script runs"

#pragma D option strsize=4096

proc:::exec-success
/selected/
{
	row(pid: pid, ppid: ppid, uid: uid, comm: execname, command: curpsinfo->pr_psargs);
}
