/*
 * Shows each TCP connection as it closes: its process, how long it lasted, and
 * how much data it carried each way.
 *
 * A connection belongs to the process that connected or accepted it, and until
 * then to the one that listens. Only connections that were established while
 * tracing are shown. Those that are still open are listed at the end.
 */
#pragma tool summary "Show each TCP connection's process, bytes and lifetime"
#pragma tool group "Network"
#pragma tool option port integer 0 "Show only connections with this port at either end"
#pragma tool column sent_bytes "Bytes of data sent, not counting retransmissions"
#pragma tool column lifetime_ns "From being established to being closed"
#pragma tool example "tracer tcplife --port 5432" "Every connection to or from PostgreSQL"
#pragma tool example "tracer tcplife -- ./client" "Where a command connects"

nsec_t born[uintptr_t];
/* -1 for a process that the filter leaves out. */
pid_t owner[uintptr_t];
string owner_name[uintptr_t];

inline uintptr_t socket = args[1]->cs_addr;
inline int is_shown = born[socket] && (owner[socket] ? owner[socket] > 0 : args[1]->cs_listener_selected);
inline pid_t shown_pid = owner[socket] ? owner[socket] : args[1]->cs_listener_pid;
inline string shown_name = owner[socket] ? owner_name[socket] : args[1]->cs_listener;
inline int state = args[3]->tcps_state;

tcp:::connect-established,
tcp:::accept-established
/!$port || args[3]->tcps_lport == $port || args[3]->tcps_rport == $port/
{
	born[socket] = timestamp;
}

/* Most changes of state happen in an interrupt. This one happens in the process that connects. */
tcp:::state-change
/state == TCP_STATE_SYN_SENT/
{
	owner[socket] = selected ? pid : -1;
	owner_name[socket] = procname;
}

syscall::accept:return,
syscall::accept4:return
/arg0 >= 0/
{
	this->file = curthread->files->fdt->fd[arg0];
	this->socket = this->file ? (uintptr_t)((struct socket *)this->file->private_data)->sk : 0;
	if (born[this->socket]) {
		owner[this->socket] = selected ? pid : -1;
		owner_name[this->socket] = procname;
	}
}

/* These two happen in the process that closes. They find the owner if it accepted with io_uring. */
tcp:::state-change
/(state == TCP_STATE_FIN_WAIT_1 || state == TCP_STATE_LAST_ACK) &&
    born[socket] && !owner[socket]/
{
	owner[socket] = selected ? pid : -1;
	owner_name[socket] = procname;
}

/* Report a connection once it is closed and all data is sent: its teardown can outlast tracing. */
inline struct tcp_sock *connection = (struct tcp_sock *)args[1]->cs_addr;
inline int is_finished = ((struct sock *)connection)->sk_shutdown == 3 &&
    connection->write_seq == connection->snd_nxt;

tcp:::state-change
/state == TCP_STATE_CLOSED ||
    (state == TCP_STATE_FIN_WAIT_1 || state == TCP_STATE_LAST_ACK) && is_finished/
{
	this->socket = args[1]->cs_addr;
	if (is_shown) {
		row(pid: shown_pid, comm: shown_name,
		    laddr: args[3]->tcps_laddr, lport: args[3]->tcps_lport,
		    raddr: args[3]->tcps_raddr, rport: args[3]->tcps_rport,
		    sent_bytes: args[3]->tcps_sent, received_bytes: args[3]->tcps_received,
		    lifetime_ns: timestamp - born[this->socket]);
	}
	born[this->socket] = 0;
	owner[this->socket] = 0;
	owner_name[this->socket] = 0;
}

tcp:::unfinished
/is_shown/
{
	unfinished(born[socket], pid: shown_pid, comm: shown_name, raddr: args[3]->tcps_raddr,
	    port: args[1]->cs_listener_pid ? args[3]->tcps_lport : args[3]->tcps_rport);
}
