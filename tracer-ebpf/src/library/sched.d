/* The sched provider's arguments. */
