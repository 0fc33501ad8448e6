//! The one-liners of `docs/one-liners.md`, as they are written there, each against a workload
//! whose answer is known.
//!
//! A one-liner runs on the host only if it is confined to the workload, by `selected`,
//! `b_selected` or `$target`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tracer_tests::{Disk, FileSystem, On, Output, Test, shell};

const PAGE: &str = include_str!("../../docs/one-liners.md");
const CHORES: &str = include_str!("../workloads/chores.c");

/// A busy kernel can leave events unreported. tracer says so, and then the run is repeated.
const ATTEMPTS: u32 = 4;
const LOSS_STATUS: i32 = 3;

/// 20 direct writes of 64 KiB and 5 direct reads of 4 KiB, to a file whose blocks exist.
const DIRECT_IO: &str = "sh -c 'dd if=/dev/zero of=data bs=64k count=20 oflag=direct \
    conv=notrunc status=none; dd if=data of=/dev/null bs=4k count=5 iflag=direct status=none'";
/// A disk on which each I/O takes 20 ms.
const SLOW_DISK: &str = "modprobe null_blk irqmode=2 completion_nsec=20000000";
/// Three requests to a server on port 8123, and two to port 8124, where there is none.
const CLIENT: &str = "unshare --net sh -c 'ip link set lo up; exec python3 -S client.py'";
const CLIENT_PY: &str = r#"cat >client.py <<END
from _socket import socket
server = socket()
server.bind(("127.0.0.1", 8123))
server.listen()
open("/proc/sys/net/ipv4/tcp_early_retrans", "w").write("0")
for port in [8123, 8123, 8123, 8124, 8124]:
    client = socket()
    if client.connect_ex(("127.0.0.1", port)) == 0:
        client.send(bytes(1000))
END"#;

#[rustfmt::skip]
fn answers() -> Vec<Answer> {
    let hot_line = CHORES.lines().position(|line| line.ends_with("// The hot line."));
    let hot_line = format!("chores`burn_cpu (chores.c:{}) 150..600", hot_line.unwrap_or(0) + 1);
    vec![
        to("Which programs read and write the disks, and how many bytes?", DIRECT_IO)
            .on_own_disk().is(["dd read 20480", "dd write 1310720"]),
        to("What is each I/O, as it is submitted?",
            "dd if=data of=/dev/null bs=8k count=2 iflag=direct status=none")
            .on_own_disk()
            .is(["COMM DEVICE OP BYTES PATH", "dd $DEVICE read 8192 $PWD/data",
                "dd $DEVICE read 8192 $PWD/data"]),
        to("Whose data is being written back, and by whom?",
            "sh -c 'dd if=/dev/zero of=data bs=64k count=4 conv=notrunc status=none; sync data'")
            .on_own_disk().has(["dd sync 262144"]),
        to("How large are the I/Os on each device?", DIRECT_IO)
            .on_own_disk().has(["$DEVICE", "4096 * 5", "65536 * 20"]),
        to("What is the latency of each device?",
            "dd if=/dev/nullb0 of=/dev/null bs=4k count=10 iflag=direct status=none")
            .in_guest(SLOW_DISK, "rmmod null_blk")
            .has(["nullb0 read\ncount min mean p50 p90 p99 p99.9 max\n\
                10 20ms..1s * 20ms..1s * * * *"]),
        to("Which I/Os take more than 10 ms?",
            "dd if=/dev/nullb0 of=/dev/null bs=4k count=2 iflag=direct status=none")
            .in_guest(SLOW_DISK, "rmmod null_blk")
            .has(["dd nullb0 20ms..1s *\ndd nullb0 20ms..1s *"]),
        to("Which I/Os fail?",
            "sh -c '! dd if=/dev/mapper/broken bs=4k skip=3 count=1 iflag=direct 2>/dev/null'")
            .in_guest("modprobe dm_mod; dmsetup create broken --noudevsync --table '0 2048 error'
                dmsetup mknodes", "dmsetup remove --noudevsync broken")
            .is(["COMM DEVICE SECTOR ERROR", "dd * 24 EIO"]),

        to("Which files cause the disk I/O?", DIRECT_IO)
            .on_own_disk().is(["$PWD/data read 20480", "$PWD/data write 1310720"]),
        to("Which files are read, from the cache or not?", "cksum data data")
            .after("head -c 12345 /dev/zero >data").has(["$PWD/data 24690"]),
        to("Who writes to which file?", "chores log")
            .is(["chores $PWD/other.log 6", "chores $PWD/app.log 60"]),
        to("Which code writes to app.log?", "chores log")
            .has(["chores`append_to_log+*\nchores`main+*", "chores`_start+*\n10"]),
        to("Which files are opened most often?", "cat empty empty ./empty")
            .after("touch empty").has(["$PWD/empty 3"]),
        to("Which files are looked for and not found?", "sh -c '! cat here gone gone 2>/dev/null'")
            .after("touch here").has(["cat $PWD/gone 2"]).lacks("cat $PWD/here *"),
        to("Who deletes files?", "sh -c 'rm -f first missing; unlink second'")
            .after("touch first second").is(["PID COMM PATH", "* rm $PWD/first", "* unlink $PWD/second"]),
        to("Who forces which files to disk?", "sh -c 'sync one two; sync --data two'")
            .after("touch one two").is(["sync $PWD/one 1", "sync $PWD/two 2"]),

        to("Is it running, waiting for a CPU, or blocked?", "sh -c 'chores nap; chores burn'")
            .has(["chores slept 195ms..2s", "chores ran 295ms..2s"]),
        to("Where in its code does it block?", "chores nap")
            .has(["* 195ms..2s\nlibc.so.6`*", "chores`take_a_nap+*\nchores`main+*"]),
        to("Which system calls does the time go to?", "chores nap")
            .has(["clock_nanosleep 200ms..3s"]),
        to("Which system calls take more than 100 ms?", "sleep 0.15")
            .has(["sleep clock_nanosleep 150ms..3s"]).lacks("sleep * 0ns..99ms"),
        to("Which code waits for locks and condition variables?", "chores lock")
            .has(["* 200ms..3s * = waiter", "chores`wait_for_lock+*\nchores`waiter+*"]),
        to("Which thread wakes which?", "chores lock")
            .has(["holder waiter 5"]),
        to("Who has the CPU while it waits for one?", "chores rivals")
            .has(["left right 10ms..5s", "right left 10ms..5s"]),
        to("Which files keep it waiting for the disk?",
            "dd if=slow/data of=/dev/null bs=4k count=10 iflag=direct status=none")
            .in_guest("modprobe null_blk irqmode=2 completion_nsec=20000000 memory_backed=1 gb=1
                mkfs.ext4 -q -O ^has_journal -N 64 /dev/nullb0 4M; mkdir slow; mount /dev/nullb0 slow
                head -c 40k /dev/zero >slow/data; sync slow/data", "umount slow; rmmod null_blk")
            .has(["$PWD/slow/data 100ms..5s"]),

        to("Which processes use the most CPU time?", "chores burn")
            .is(["PID COMM CPU", "* chores 295ms..2s"]),
        to("Is the time in user code or in the kernel?",
            "sh -c 'chores burn; dd if=/dev/urandom of=/dev/null bs=1M count=100 status=none'")
            .has(["chores user 150..600", "dd kernel 20..9999"])
            .lacks("chores kernel 100..9999").lacks("dd user 20..9999"),
        to("Which functions are hot?", "chores burn")
            .has(["chores`burn_cpu 150..600"]),
        to("Which source lines are hot?", "chores burn")
            .has([&hot_line]),
        to("What does the flame graph look like?", "chores burn")
            .then("grep -o '<title>[^<]*' cpu.svg | tr -c '[:alnum:]_.\\n' ' '")
            .has(["title burn_cpu 150..600 samples *", "title main 150..600 samples *"]),

        to("Which programs are started, with what arguments?", "env calls 1 5")
            .is(["PID PPID COMMAND", "* * env calls 1 5", "* * calls 1 5"]),
        to("Who creates all these processes?", "sh -c 'seq 7 | xargs -n 1 true'")
            .is(["sh 2", "xargs 7"]),
        to("How long does each program run?", "sh -c 'sleep 0.1; sleep 0.1; :'")
            .is(["PID COMM TOOK", "* sleep 100ms..2s", "* sleep 100ms..2s", "* sh 200ms..4s"]),
        to("Which programs exit with an error?", "sh -c 'env true; env false; calls; :'")
            .is(["PID STATUS COMMAND", "* 1 false", "* 2 calls"]),
        to("Who sends which signal to whom?", "lifecycle killed")
            .has(["lifecycle 15 lifecycle *"]),

        to("Who makes which system calls?", "calls 2 50")
            .has(["calls getpgid 100", "calls exit_group 1"]),
        to("Which system calls fail, and why?", "seeks file 10")
            .has(["seeks lseek EINVAL 1"]),
        to("Are the writes too small?", "dd if=/dev/zero of=/dev/null bs=20 count=300 status=none")
            .is(["dd", "value * Distribution * count", "8 | 0", "16 * 300", "32 | 0"]),
        to("What does it write to standard error?",
            r#"python3 -Sc 'import os; os.write(2, b"no luck today"[:7])'"#)
            .is(["COMM TEXT", "python3 no luck"]),

        to("Who connects to where?", CLIENT).after(CLIENT_PY)
            .is(["COMM ADDRESS PORT", "python3 127.0.0.1 8123", "python3 127.0.0.1 8123",
                "python3 127.0.0.1 8123", "python3 127.0.0.1 8124", "python3 127.0.0.1 8124"]),
        to("Which connections are refused?", CLIENT).in_guest(CLIENT_PY, "")
            .is(["127.0.0.1 8124 2"]),
        to("Which clients connect to which port?", CLIENT).in_guest(CLIENT_PY, "")
            .is(["127.0.0.1 8123 3"]),
        to("How many bytes go to each peer?", CLIENT).in_guest(CLIENT_PY, "")
            .has(["127.0.0.1 8123 3000"]),

        to("Which functions touch new memory?", "pages new 1000")
            .has(["pages pages`touch_new_pages 1000"]),
        to("Which mapped files must be read from disk?", "pages file 100 mapped")
            .in_own_file_system().has(["pages $PWD/mapped 100"]),
        to("Which functions allocate the most bytes?", "chores allocate")
            .is(["chores`small_blocks 2400", "chores`large_blocks 50000"]),

        to("How often is each of a program's functions called?", "chores log")
            .has(["main 1", "append_to_log 10"]),
        to("How long does each function take?", "chores nap")
            .has(["main 200ms..3s", "take_a_nap 200ms..3s"]),
        to("Which environment variables does it look up?", "date --file=/dev/null")
            .has(["TZ set 1", "LC_ALL unset 1..99"]),
        to("Which Python functions are called most?", "python3 -S greet.py")
            .after("printf 'def greet(): pass\\nfor _ in range(25): greet()\\n' >greet.py")
            .has(["greet.py greet 25"]),
        to("Which of the kernel's file operations are called?", "chores log")
            .in_guest("", "").has(["vfs_write 11"]),
        to("How does the kernel get to a function?",
            "dd if=/dev/nvme0n1 of=/dev/null bs=4k count=7 iflag=direct status=none")
            .in_guest("", "").has(["vmlinux`submit_bio*", "vmlinux`vfs_read+*", "7"]),
    ]
}

pub fn tests() -> Vec<Test> {
    let mut answers = answers();
    let mut tests = Vec::new();
    for (question, command) in one_liners() {
        let found = answers.iter().position(|each| each.question == question);
        tests.push(match found.map(|index| answers.remove(index)) {
            Some(answer) => {
                let on = answer.on;
                Test::new(test_name(question), move || answer.check(command)).on(on)
            }
            None => Test::new(test_name(question), move || {
                bail!("no answer is known for `{command}`")
            }),
        });
    }
    tests.push(Test::new("the_page_has_them_all", move || {
        let unused: Vec<_> = answers.iter().map(|answer| answer.question).collect();
        ensure!(unused.is_empty(), "the page does not ask {unused:?}");
        let count = one_liners().count();
        ensure!(count == 50, "the page promises 50, and has {count}");
        Ok(())
    }));
    tests
}

/// Each command in the page's `sh` blocks, after the comment that asks its question.
fn one_liners() -> impl Iterator<Item = (&'static str, &'static str)> {
    let blocks = PAGE.split("```sh\n").skip(1);
    let blocks = blocks.filter_map(|rest| Some(rest.split_once("\n```")?.0));
    blocks.flat_map(|block| block.split("\n\n")).map(|entry| {
        let (question, command) = entry.split_once('\n').unwrap_or((entry, entry));
        (question.trim_start_matches("# "), command)
    })
}

fn test_name(question: &str) -> String {
    let question = question.to_lowercase().replace(['/', '\''], "");
    let words = question.split(|letter: char| !letter.is_alphanumeric());
    Vec::from_iter(words.filter(|word| !word.is_empty())).join("_")
}

/// A workload, and what a one-liner must print for it.
///
/// What it prints is given as patterns, in which `$PWD` is the workload's folder and `$DEVICE` its
/// disk. A word that ends in `*` may go on in any way, and `LOW..HIGH` is a number or a time in
/// that range. The upper bounds allow for a busy machine.
#[derive(Default)]
struct Answer {
    question: &'static str,
    workload: &'static str,
    on: On,
    /// Scripts to run before the one-liner, after it whatever happens, and on its results.
    setup: &'static str,
    cleanup: &'static str,
    viewer: Option<&'static str>,
    own_file_system: bool,
    options: &'static str,
    /// The whole output, if it is known.
    whole: Option<String>,
    /// Runs of lines that must be in the output, and that must not.
    present: Vec<String>,
    absent: Vec<String>,
}

fn to(question: &'static str, workload: &'static str) -> Answer {
    Answer {
        question,
        workload,
        ..Answer::default()
    }
}

impl Answer {
    fn after(self, setup: &'static str) -> Self {
        Self { setup, ..self }
    }

    fn then(mut self, viewer: &'static str) -> Self {
        self.viewer = Some(viewer);
        self
    }

    fn in_guest(mut self, setup: &'static str, cleanup: &'static str) -> Self {
        (self.on, self.cleanup) = (On::Guest, cleanup);
        self.after(setup)
    }

    fn in_own_file_system(mut self) -> Self {
        self.own_file_system = true;
        self
    }

    /// Leaves out other disks, from which the workload's own code may have to be read.
    fn on_own_disk(mut self) -> Self {
        self.options = "--device $DEVICE";
        let setup = "dd if=/dev/zero of=data bs=64k count=20 oflag=direct status=none; sync -f .";
        self.in_own_file_system().after(setup)
    }

    fn is<const N: usize>(mut self, lines: [&str; N]) -> Self {
        self.whole = Some(lines.join("\n"));
        self
    }

    fn has<const N: usize>(mut self, patterns: [&str; N]) -> Self {
        self.present.extend(patterns.map(String::from));
        self
    }

    fn lacks(mut self, pattern: &str) -> Self {
        self.absent.push(pattern.into());
        self
    }

    fn check(&self, command: &str) -> Result<()> {
        let is_confined = command.contains("selected") || command.contains("$target");
        let is_allowed = matches!(self.on, On::Guest) || is_confined && !command.contains("fbt:");
        ensure!(is_allowed, "this one-liner belongs in the guest");
        let mut attempt = 1;
        loop {
            let (output, verdict) = self.run(command)?;
            if verdict.is_ok() || output.status != LOSS_STATUS || attempt == ATTEMPTS {
                return verdict.with_context(|| output.to_string());
            }
            attempt += 1;
        }
    }

    /// Gives what tracer printed, and whether that was the answer.
    fn run(&self, command: &str) -> Result<(Output, Result<()>)> {
        let disk = self.own_file_system.then_some(FileSystem::Ext4);
        let disk = disk.map(Disk::mounted).transpose()?;
        let scratch = tempfile::tempdir()?;
        let folder = fs::canonicalize(disk.as_ref().map_or(scratch.path(), Disk::mount_point))?;
        let device = disk.as_ref().map_or("", Disk::name);
        let script = |text: &str| shell(text).current_dir(&folder).env("DEVICE", device);

        let (command, options) = (command.trim_end_matches(" -- COMMAND"), self.options);
        let line = format!("{command} {options} --fail-on-loss -- {}", self.workload);
        let output = script(self.setup).succeed();
        let output = output.and_then(|_| script(&line).run());
        let cleaned = script(self.cleanup).succeed();
        let output = output?;
        cleaned?;

        ensure!([0, LOSS_STATUS].contains(&output.status), "{output}");
        ensure!(!output.stderr.contains("error"), "{output}");
        let lines = match self.viewer {
            Some(viewer) => script(viewer).succeed()?.lines(),
            None => output.lines(),
        };
        let verdict = self.compare(&lines, &folder, device);
        Ok((output, verdict))
    }

    fn compare(&self, lines: &[String], folder: &Path, device: &str) -> Result<()> {
        let is_at = |pattern: &str, lines: &[String]| {
            let pattern = pattern.replace("$PWD", &folder.to_string_lossy());
            let pattern = pattern.replace("$DEVICE", device);
            let mut pairs = pattern.lines().zip(lines);
            pattern.lines().count() == lines.len() && pairs.all(|(a, b)| line_matches(a, b))
        };
        let is_anywhere = |pattern: &str| {
            let mut runs = lines.windows(pattern.lines().count());
            runs.any(|run| is_at(pattern, run))
        };
        if let Some(whole) = &self.whole {
            ensure!(is_at(whole, lines), "the output is not\n{whole}");
        }
        for pattern in &self.present {
            ensure!(is_anywhere(pattern), "the output lacks\n{pattern}");
        }
        for pattern in &self.absent {
            ensure!(!is_anywhere(pattern), "the output has\n{pattern}");
        }
        Ok(())
    }
}

fn line_matches(pattern: &str, line: &str) -> bool {
    let (patterns, words) = (pattern.split(' '), line.split(' '));
    patterns.clone().count() == words.clone().count()
        && patterns.zip(words).all(|(a, b)| word_matches(a, b))
}

fn word_matches(pattern: &str, word: &str) -> bool {
    if let Some((low, high)) = pattern.split_once("..")
        && let (Some(low), Some(high)) = (quantity(low), quantity(high))
    {
        return quantity(word).is_some_and(|value| (low..=high).contains(&value));
    }
    match pattern.strip_suffix('*') {
        Some(start) => word.starts_with(start),
        None => word == pattern,
    }
}

/// A plain number, or a time in nanoseconds.
fn quantity(word: &str) -> Option<f64> {
    let units = [("ns", 1.0), ("us", 1e3), ("ms", 1e6), ("s", 1e9), ("", 1.0)];
    units.into_iter().find_map(|(unit, worth)| {
        let number: f64 = word.strip_suffix(unit)?.parse().ok()?;
        Some(number * worth)
    })
}
