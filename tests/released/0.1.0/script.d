/*
 * a.json and b.json are what release 0.1.0 wrote for this script, with the host's name replaced.
 * The program `work` calls getpgid() from its function `leaf`, once with each of its arguments:
 *
 *	tracer --format json -qs script.d -o a.json -- ./work 1500 2500 40000
 *	tracer --format json -qs script.d -o b.json -- ./work 1500 7 900000 3000
 */

syscall::getpgid:entry
/pid == $target/
{
	row(comm: execname, wait_ns: arg0, bytes: arg0 * 2);
	@calls[comm: execname] = count();
	@bytes[comm: execname] = sum(arg0);
	@least = min(arg0);
	@most = max(arg0);
	@mean_ns = avg(arg0);
	@spread = stddev(arg0);
	@powers = quantize(arg0);
	@linear = lquantize(arg0, 0, 4000, 1000);
	@loglinear = llquantize(arg0, 10, 1, 4, 10);
	@fine_ns = hdr(arg0);
	@kilo = sum(arg0);
	@top[value: arg0] = sum(arg0);
	@stacks[comm: execname, ustack(2)] = count();
	@where[function: ufunc(ucaller)] = count();
	@parts = count();
	@odd[name: "a\377\"b", minus: -1] = count();
}

syscall::getpgid:entry
/pid == $target && arg0 == 1500/
{
	printf("saw %d\n", arg0);
}

BEGIN
{
	@parts = count();
	printa(@parts);
	trunc(@parts);
}

END
{
	normalize(@kilo, 1000);
	trunc(@top, 2);
}
