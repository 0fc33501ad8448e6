/*
 * Shows each program as it starts, however briefly it runs.
 *
 * A process that forks without calling exec is not shown. --comm is compared
 * with the new program's name.
 */
#pragma tool summary "Show each new program, with its arguments"
#pragma tool group "Processes"
#pragma tool column ppid "The ID of the parent process"
#pragma tool column uid "The real user ID"
#pragma tool column command "The arguments, joined by spaces. Beyond 4 KiB they are truncated, and end in ..."
#pragma tool example "tracer execsnoop" "Find short-lived processes that top misses"
#pragma tool example "tracer execsnoop -- ./configure" "Everything that a script runs"

#pragma D option strsize=4096

proc:::exec-success
/selected/
{
	row(pid: pid, ppid: ppid, uid: uid, comm: execname, command: curpsinfo->pr_psargs);
}
