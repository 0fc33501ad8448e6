//! What a terminal shows, and what becomes of it. The terminal is tmux, and the shell in it is dash,
//! which unlike bash puts no mode back for a program that fails to.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tracer_tests::{Disk, FileSystem, Job, Running, Test, shell, wait_until};

const HINT: &str = "q quit   space pause";
/// `calls 1 3` passes 0, 1 and 2, so the rows are in another order by each column.
const THREE_ROWS: &str = "syscall::getpgid:entry /progenyof($target)/ \
    { @up[key: arg0] = sum(10 * arg0); @bent[key: arg0] = sum(arg0 == 1 ? 9 : arg0); } \
    tick-200ms { table(@up, @bent); }";
const TICKS: &str = "tick-100ms { @ticks = count(); table(@ticks); }";

pub fn tests() -> Vec<Test> {
    let mut tests = vec![
        Test::new("iotop_fits_and_follows_a_resize", || top("iotop")),
        Test::new("rwtop_fits_and_follows_a_resize", || top("rwtop")),
        Test::new("keys_choose_the_order", keys_choose_the_order),
        Test::new("a_pause_counts_what_it_hides", a_pause_counts_what_it_hides),
        Test::new("tables_share_the_screen", tables_share_the_screen),
        Test::new("a_fault_stays_on_the_screen", a_fault_stays_on_the_screen),
        Test::new("streaming_rows_stay_whole", streaming_rows_stay_whole),
        Test::new("restored_while_stopped", restored_while_stopped),
        Test::new("restored_after_a_second_signal", after_a_second_signal),
        Test::new("restored_after_an_error", restored_after_an_error),
        Test::new("the_shell_outlives_a_kill", the_shell_outlives_a_kill),
        Test::new("bash_keeps_its_own_modes", bash_keeps_its_own_modes),
        Test::new("a_command_keeps_the_keyboard", a_command_keeps_the_keyboard),
        Test::new("the_background_reads_no_keys", the_background_reads_no_keys),
    ];
    for (name, signal, status) in [
        ("sigint", Signal::INT, 0),
        ("sigterm", Signal::TERM, 0),
        ("sigquit", Signal::QUIT, 131),
        ("an_abort", Signal::ABORT, 134),
        ("sigkill", Signal::KILL, 137),
    ] {
        let body = move || restored_after(signal, status);
        tests.push(Test::new(format!("restored_after_{name}"), body));
    }
    let in_tmux = |test: Test| test.needs("tmux").needs("dash");
    tests.into_iter().map(in_tmux).collect()
}

struct Terminal {
    _server: Running,
    folder: TempDir,
    /// Its modes before tracer ran.
    modes: String,
}

impl Terminal {
    /// One of 80 by 24.
    fn open() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let socket = folder.path().join("socket");
        let server = Job::new("tmux").args(["-f", "/dev/null", "-D", "-S"]);
        let mut terminal = Self {
            _server: server.arg(&socket).current_dir(folder.path()).spawn()?,
            folder,
            modes: String::new(),
        };
        wait_until("tmux listens", || Ok(socket.exists()))?;
        terminal.tmux(&["new-session", "-d", "env", "PS1=ready ", "dash", "-i"])?;
        terminal.resize(80, 24)?;
        terminal.wait_for("ready")?;
        terminal.modes = terminal.present_modes()?;
        Ok(terminal)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn tmux(&self, words: &[&str]) -> Result<String> {
        let client = Job::new("tmux").args(["-u", "-S"]).arg(self.path("socket"));
        let client = client.args(words).current_dir(self.folder.path());
        Ok(client.succeed()?.stdout)
    }

    fn resize(&self, columns: u32, lines: u32) -> Result<()> {
        let (columns, lines) = (columns.to_string(), lines.to_string());
        self.tmux(&["resize-window", "-x", &columns, "-y", &lines])
            .map(drop)
    }

    fn press(&self, key: &str) -> Result<()> {
        self.tmux(&["send-keys", key]).map(drop)
    }

    fn enter(&self, line: &str) -> Result<()> {
        self.tmux(&["send-keys", line, "Enter"]).map(drop)
    }

    /// Writes a script that becomes tracer, so that its process is known.
    fn prepare(&self, arguments: &str) -> Result<()> {
        let script = format!("ulimit -c 0; echo $$ >pid; exec tracer {arguments}");
        Ok(fs::write(self.path("run"), script)?)
    }

    fn run(&self, arguments: &str) -> Result<()> {
        self.prepare(arguments)?;
        self.enter("sh run")
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        let pid = fs::read_to_string(self.path("pid"))?.trim().parse()?;
        Ok(kill_process(Pid::from_raw(pid).context("no PID")?, signal)?)
    }

    /// The child that puts the modes back if tracer cannot.
    fn keeper(&self) -> Result<Pid> {
        let tracer = fs::read_to_string(self.path("pid"))?;
        let mut found = None;
        wait_until("there is a keeper", || {
            let search = Job::new("pgrep").args(["-xP", tracer.trim(), "tty-keeper"]);
            found = search.run()?.stdout.trim().parse().ok();
            Ok(found.is_some())
        })?;
        found.and_then(Pid::from_raw).context("no PID")
    }

    fn present_modes(&self) -> Result<String> {
        let device = self.tmux(&["display-message", "-p", "#{pane_tty}"])?;
        Ok(Job::new("stty")
            .args(["-g", "-F", device.trim()])
            .succeed()?
            .stdout)
    }

    /// Waits until the screen is as wanted, and returns it.
    fn wait(&self, what: &str, is_wanted: impl Fn(&str) -> bool) -> Result<String> {
        let mut screen = String::new();
        let waited = wait_until(what, || {
            screen = self.tmux(&["capture-pane", "-p"])?;
            Ok(is_wanted(&screen))
        });
        waited.with_context(|| format!("the screen shows:\n{screen}"))?;
        Ok(screen)
    }

    fn wait_for(&self, text: &str) -> Result<String> {
        self.wait(text, |screen| screen.contains(text))
    }

    /// Waits for these lines in a row, whatever their spacing.
    fn wait_for_lines(&self, lines: &[&str]) -> Result<String> {
        self.wait(&lines.join("/"), |screen| {
            words(screen).windows(lines.len()).any(|it| it == lines)
        })
    }

    fn wait_for_keys(&self) -> Result<()> {
        self.wait_for(HINT)?;
        ensure!(self.present_modes()? != self.modes, "no mode was changed");
        Ok(())
    }

    fn wait_until_restored(&self) -> Result<()> {
        wait_until("the modes are back", || {
            Ok(self.present_modes()? == self.modes)
        })
    }

    /// Returns the screen once tracer has ended so, and has left the terminal as it found it.
    fn wait_for_end(&self, status: u8) -> Result<String> {
        self.wait_until_restored()?;
        self.enter("echo status=$?.")?;
        self.wait_for(&format!("status={status}."))
    }
}

fn words(screen: &str) -> Vec<String> {
    let spaced = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    screen.lines().map(spaced).collect()
}

/// A process that runs a command once, when the file `go` appears.
fn on_cue(terminal: &Terminal, command: &str) -> Result<Running> {
    let script = format!("until [ -e go ]; do sleep 0.02; done; {command}; sleep 60");
    shell(script).current_dir(terminal.folder.path()).spawn()
}

/// Its path takes more than 100 columns, and has characters that take two.
fn deep_file(disk: &Disk) -> Result<PathBuf> {
    let folder = disk.mount_point().join("a-long-folder/".repeat(6));
    fs::create_dir_all(&folder)?;
    Ok(folder.join("記録-file.log"))
}

fn write_56k(file: &Path) -> String {
    let file = file.display();
    format!("dd if=/dev/zero of={file} bs=56k count=1 oflag=direct status=none")
}

fn top(tool: &str) -> Result<()> {
    let (disk, terminal) = (Disk::mounted(FileSystem::Ext4)?, Terminal::open()?);
    let file = deep_file(&disk)?;
    let writer = on_cue(&terminal, &write_56k(&file))?;
    let process = writer.pid();
    terminal.run(&format!("{tool} --by file --interval 3s -p {process}"))?;
    terminal.wait_for("tracing until")?;
    fs::write(terminal.path("go"), "")?;
    terminal.wait_for("記録-file.log")?;
    terminal.press("Space")?;

    let check = |screen: &str| -> Result<String> {
        let lines = words(screen);
        ensure!(lines[1].starts_with("PATH BYTES READ WRITTEN "), "{screen}");
        let row = lines.iter().find(|line| line.contains("記録-file.log"));
        let cells = Vec::from_iter(row.context("no row")?.split(' '));
        assert_eq!(cells[1..5], ["56KiB", "0B", "56KiB", "1"], "{screen}");
        assert_eq!(cells.len(), lines[1].split(' ').count(), "{screen}");
        Ok(cells[0].into())
    };
    let screen = terminal.wait_for("PAUSED")?;
    let (shortened, whole) = (check(&screen)?, file.display().to_string());
    let (start, end) = shortened.split_once("...").context("not shortened")?;
    ensure!(start.len() > 5 && whole.starts_with(start) && whole.ends_with(end));
    // The last figure ends under its heading, though two characters are wide.
    let length = |text: &str| {
        screen
            .lines()
            .find(|it| it.contains(text))
            .map(|it| it.chars().count())
    };
    assert_eq!(length("記録").map(|it| it + 2), length("PATH"), "{screen}");

    terminal.resize(200, 50)?;
    assert_eq!(check(&terminal.wait_for(&whole)?)?, whole);
    terminal.press("q")?;
    let screen = terminal.wait_for_end(0)?;
    ensure!(!screen.contains("q quit"), "{screen}");
    Ok(())
}

fn keys_choose_the_order() -> Result<()> {
    let terminal = Terminal::open()?;
    let caller = on_cue(&terminal, "calls 1 3")?;
    terminal.run(&format!("-qn '{THREE_ROWS}' -p {}", caller.pid()))?;
    terminal.wait_for_keys()?;
    fs::write(terminal.path("go"), "")?;
    let (zero, one, two) = ("0 0 0", "1 10 9", "2 20 2");
    for (key, heading, [first, second, third]) in [
        ("C-l", "UP", [two, one, zero]),
        ("Right", "BENT", [one, two, zero]),
        ("r", "BENT", [zero, two, one]),
        ("1", "KEY", [zero, one, two]),
        (">", "UP", [two, one, zero]),
    ] {
        terminal.press(key)?;
        terminal.wait_for_lines(&["KEY UP BENT", first, second, third])?;
        let marked = format!("\x1b[7m{heading}");
        wait_until(heading, || {
            Ok(terminal.tmux(&["capture-pane", "-pe"])?.contains(&marked))
        })?;
    }
    Ok(())
}

/// The number that comes first in the line that has `text`, or in a line so many further on.
fn number_at(screen: &str, text: &str, further: usize) -> Option<u64> {
    let mut lines = screen.lines().skip_while(|line| !line.contains(text));
    let mut words = lines.nth(further)?.split([' ', '(']);
    words.find_map(|word| word.parse().ok())
}

fn a_pause_counts_what_it_hides() -> Result<()> {
    let terminal = Terminal::open()?;
    terminal.run(&format!("-qn '{TICKS}' --also json:all.json"))?;
    terminal.wait_for_keys()?;
    terminal.press("Space")?;
    let frozen = number_at(&terminal.wait_for("PAUSED")?, "TICKS", 1);
    terminal.wait("five updates pass", |it| {
        number_at(it, "PAUSED", 0) >= Some(5)
    })?;
    terminal.press("q")?;
    let screen = terminal.wait_for_end(0)?;
    assert_eq!(number_at(&screen, "TICKS", 1), frozen, "{screen}");
    let hidden = number_at(&screen, "not shown while paused", 0);
    let (frozen, hidden) = frozen.zip(hidden).context(screen)?;
    let all = fs::read_to_string(terminal.path("all.json"))?;
    assert_eq!(
        frozen + hidden,
        all.matches(r#""name":"ticks""#).count() as u64
    );
    Ok(())
}

fn tables_share_the_screen() -> Result<()> {
    let terminal = Terminal::open()?;
    let program = "syscall::getpgid:entry /progenyof($target)/ \
        { @a[key: arg0] = count(); @b[key: arg0] = count(); } tick-200ms { table(@a); table(@b); }";
    let caller = on_cue(&terminal, "calls 1 100")?;
    terminal.run(&format!("-qn '{program}' -p {}", caller.pid()))?;
    terminal.wait_for_keys()?;
    fs::write(terminal.path("go"), "")?;
    // The time, a blank line and the cursor leave 21 lines, and each table has two besides its rows.
    let screen = terminal.wait_for_lines(&["7 1", "(92 more)", "", "KEY B"])?;
    ensure!(
        screen.lines().next().is_some_and(|it| it.contains(HINT)),
        "{screen}"
    );
    assert_eq!(words(&screen)[21..], ["8 1", "(91 more)", ""], "{screen}");
    Ok(())
}

fn a_fault_stays_on_the_screen() -> Result<()> {
    let terminal = Terminal::open()?;
    let fault = "tick-100ms /++n == 2/ { trace(1 / (n - 2)); }";
    terminal.run(&format!("-qn 'int n; {TICKS} {fault}'"))?;
    let screen = terminal.wait("ten ticks", |it| number_at(it, "TICKS", 1) >= Some(10))?;
    ensure!(screen.contains("tracer: error in"), "{screen}");
    Ok(())
}

fn streaming_rows_stay_whole() -> Result<()> {
    let (disk, terminal) = (Disk::mounted(FileSystem::Ext4)?, Terminal::open()?);
    let file = deep_file(&disk)?;
    let (device, command) = (disk.name(), write_56k(&file));
    terminal.run(&format!("iosnoop --device {device} -- {command}"))?;
    let screen = terminal.wait_for_end(0)?;
    let heading = "PID COMM DEVICE OP SECTOR BYTES LATENCY OWNER_PID OWNER";
    terminal.wait_for_lines(&[heading, "PATH"])?;
    let is_row = |line: &String| line.contains(" 57344 ") && line.split(' ').count() == 9;
    ensure!(words(&screen).iter().any(is_row), "{screen}");
    let unwrapped = terminal.tmux(&["capture-pane", "-pJ"])?;
    ensure!(
        words(&unwrapped).contains(&file.display().to_string()),
        "{unwrapped}"
    );
    Ok(())
}

fn ticking() -> Result<Terminal> {
    let terminal = Terminal::open()?;
    terminal.run(&format!("-qn '{TICKS}'"))?;
    terminal.wait_for_keys()?;
    Ok(terminal)
}

fn restored_after(signal: Signal, status: u8) -> Result<()> {
    let terminal = ticking()?;
    terminal.signal(signal)?;
    terminal.wait_for_end(status).map(drop)
}

/// The shell reads before the modes are back, as it may on a busy machine.
fn the_shell_outlives_a_kill() -> Result<()> {
    let terminal = ticking()?;
    let keeper = terminal.keeper()?;
    kill_process(keeper, Signal::STOP)?;
    let answered = (terminal.signal(Signal::KILL))
        .and_then(|()| terminal.wait_for("Killed"))
        .and_then(|_| terminal.enter("echo status=$?."))
        .and_then(|()| terminal.wait_for("status=137."));
    kill_process(keeper, Signal::CONT)?;
    answered?;
    terminal.wait_until_restored()
}

/// Its line editor also takes single keys, with no echo.
fn bash_keeps_its_own_modes() -> Result<()> {
    let terminal = Terminal::open()?;
    terminal.enter("HISTFILE= bash --norc")?;
    for signal in [Signal::TERM, Signal::KILL] {
        terminal.run(&format!("-qn '{TICKS}'"))?;
        terminal.wait_for_keys()?;
        let keeper = terminal.keeper()?;
        terminal.press("C-z")?;
        terminal.wait_for("Stopped")?;
        terminal.enter("bg; touch resumed")?;
        wait_until("bash edits the next line", || {
            Ok(terminal.path("resumed").exists() && terminal.present_modes()? != terminal.modes)
        })?;
        let editing = terminal.present_modes()?;
        terminal.signal(signal)?;
        let status = format!("/proc/{}/status", keeper.as_raw_nonzero());
        wait_until("the keeper has ended", || {
            Ok(!fs::read_to_string(&status).is_ok_and(|it| !it.contains("(zombie)")))
        })?;
        assert_eq!(terminal.present_modes()?, editing);
        terminal.enter("wait; rm resumed; clear; PS1=again$((1 + 1))")?;
        terminal.wait_for("again2")?;
    }
    Ok(())
}

fn restored_while_stopped() -> Result<()> {
    let terminal = ticking()?;
    for _ in 0..2 {
        terminal.press("C-z")?;
        terminal.wait_for("Stopped")?;
        assert_eq!(terminal.present_modes()?, terminal.modes);
        terminal.enter("fg")?;
        terminal.wait("it redraws", |screen| !screen.contains("Stopped"))?;
        wait_until("it reads keys", || {
            Ok(terminal.present_modes()? != terminal.modes)
        })?;
    }
    terminal.press("q")?;
    terminal.wait_for_end(0).map(drop)
}

/// Ctrl-S holds the output, so the first signal cannot end the run.
fn after_a_second_signal() -> Result<()> {
    let terminal = ticking()?;
    terminal.press("C-s")?;
    let pid = fs::read_to_string(terminal.path("pid"))?;
    let in_write = format!("{} ", libc::SYS_write);
    wait_until("its output is stalled", || {
        let call = fs::read_to_string(format!("/proc/{}/syscall", pid.trim()))?;
        Ok(call.starts_with(&in_write))
    })?;
    wait_until("it has gone", || Ok(terminal.signal(Signal::TERM).is_err()))?;
    terminal.press("C-q")?;
    terminal.wait_for_end(143).map(drop)
}

fn restored_after_an_error() -> Result<()> {
    let terminal = Terminal::open()?;
    let reader = shell("mkfifo pipe; exec cat pipe");
    let reader = reader.current_dir(terminal.folder.path()).spawn()?;
    wait_until("there is a pipe", || Ok(terminal.path("pipe").exists()))?;
    terminal.run(&format!("-qn '{TICKS}' --also json:pipe"))?;
    terminal.wait_for_keys()?;
    drop(reader);
    terminal.wait_for_end(141).map(drop)
}

fn a_command_keeps_the_keyboard() -> Result<()> {
    let terminal = Terminal::open()?;
    terminal.run(&format!("-qn '{TICKS}' -- sh -c 'head -1 >typed; exit 5'"))?;
    let screen = terminal.wait("five ticks", |it| number_at(it, "TICKS", 1) >= Some(5))?;
    ensure!(!screen.contains(HINT) && terminal.present_modes()? == terminal.modes);
    terminal.enter("q r")?;
    terminal.wait_for_end(5)?;
    assert_eq!(fs::read_to_string(terminal.path("typed"))?, "q r\n");
    Ok(())
}

fn the_background_reads_no_keys() -> Result<()> {
    let terminal = Terminal::open()?;
    terminal.prepare(&format!("-qn '{TICKS}'"))?;
    terminal.enter("sh run &")?;
    let screen = terminal.wait("five ticks", |it| number_at(it, "TICKS", 1) >= Some(5))?;
    ensure!(!screen.contains(HINT) && terminal.present_modes()? == terminal.modes);
    terminal.enter("fg")?;
    terminal.wait_for_keys()?;
    terminal.press("q")?;
    terminal.wait_for_end(0).map(drop)
}
