//! `tracer mpi` on four ranks of Open MPI and of MPICH.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;
use tracer_tests::{Job, Output, Test, shell, tracer};

const ROUNDS: i64 = 5;
const SLOW: i64 = 2;
const SECOND: i64 = 1_000_000_000;

/// From, to, and in each round how many messages and bytes.
type Matrix = &'static [(i64, i64, i64, i64)];
const RING: Matrix = &[
    (0, 1, 1, 800),
    (1, 2, 1, 800),
    (2, 3, 1, 800),
    (3, 0, 1, 800),
];
#[rustfmt::skip]
const PATTERNS: [(&str, Matrix); 5] = [
    ("ring", RING),
    ("halo", &[
        (0, 1, 1, 256), (0, 2, 1, 128), (1, 0, 1, 256), (1, 3, 1, 128),
        (2, 0, 1, 128), (2, 3, 1, 256), (3, 1, 1, 128), (3, 2, 1, 256),
    ]),
    ("master", &[(0, 1, 1, 4), (0, 2, 1, 4), (0, 3, 1, 4), (1, 0, 1, 8), (2, 0, 1, 16), (3, 0, 1, 24)]),
    ("polling", RING),
    ("rarer", &[(0, 1, 4, 80), (1, 2, 4, 80), (2, 3, 4, 80), (3, 0, 4, 80)]),
];

/// The suffix of an MPI's programs, and how to start ranks that talk through memory alone.
#[derive(Clone, Copy)]
struct Mpi(&'static str, &'static str);
const OPEN_MPI: Mpi = Mpi(
    "openmpi",
    "--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo --mca btl self,vader --mca pml ob1",
);
const MPICH: Mpi = Mpi("mpich", "-iface lo -genv UCX_TLS self,posix");

pub fn tests() -> Vec<Test> {
    let mut tests = Vec::new();
    for mpi @ Mpi(name, _) in [OPEN_MPI, MPICH] {
        let mut add = |title: String, body: Box<dyn FnOnce() -> Result<()> + Send>| {
            // Ranks spin while they wait.
            let test = Test::new(format!("{name}::{title}"), body).alone();
            tests.push(
                test.needs(format!("mpicc.{name}"))
                    .needs("gfortran")
                    .needs("python3"),
            );
        };
        for (pattern, matrix) in PATTERNS {
            add(pattern.into(), Box::new(move || in_c(mpi, pattern, matrix)));
        }
        for binding in ["mpi", "mpi_f08"] {
            add(
                format!("fortran_{binding}"),
                Box::new(move || in_fortran(mpi, binding)),
            );
        }
        add("in_a_module".into(), Box::new(move || in_a_module(mpi)));
        add("in_finalize".into(), Box::new(move || in_finalize(mpi)));
        add("two_hosts".into(), Box::new(move || two_hosts(mpi)));
    }
    let once =
        |name, body: fn() -> Result<()>| Test::new(name, body).needs("mpicc.openmpi").alone();
    tests.push(once(
        "a_message_that_nobody_takes_is_counted",
        a_message_that_nobody_takes_is_counted,
    ));
    tests.push(once(
        "a_rank_that_hangs_is_shown",
        a_rank_that_hangs_is_shown,
    ));
    tests.push(once(
        "a_short_history_leaves_the_sums_whole",
        a_short_history_leaves_the_sums_whole,
    ));
    tests.push(Test::new("without_mpi_it_says_so", without_mpi_it_says_so));
    tests
}

impl Mpi {
    fn build(self, compiler: &str, name: &str, text: &str, flags: &str) -> Result<TempDir> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join(name), text)?;
        shell(format!(
            "{compiler}.{} -O2 -w {flags} {name} -o program",
            self.0
        ))
        .current_dir(&folder)
        .succeed()?;
        Ok(folder)
    }

    fn patterns(self) -> Result<TempDir> {
        self.build("mpicc", "a.c", include_str!("mpi/patterns.c"), "")
    }

    fn launcher(self) -> String {
        format!("mpirun.{} {} -n 4", self.0, self.1)
    }

    fn traced(self, folder: &Path, options: &str, pattern: &str) -> Job {
        let words = format!("mpi {options} -- {} ./program {pattern}", self.launcher());
        tracer(words.split_whitespace())
            .current_dir(folder)
            .timeout(Duration::from_secs(60))
    }
}

/// By these keys.
fn sums(output: &Output, name: &str, keys: &[usize]) -> Result<BTreeMap<Vec<i64>, i64>> {
    let mut all = BTreeMap::new();
    for row in output.rows(name)? {
        let key = keys
            .iter()
            .map(|&it| row["keys"][it].as_i64().unwrap_or(-1))
            .collect();
        *all.entry(key).or_default() += row["value"].as_i64().context("no value")?;
    }
    Ok(all)
}

fn has_matrix(output: &Output, matrix: Matrix) -> Result<()> {
    let expected = |of: fn(&(i64, i64, i64, i64)) -> i64| {
        BTreeMap::from_iter(matrix.iter().map(|it| (vec![it.0, it.1], ROUNDS * of(it))))
    };
    assert_eq!(sums(output, "sent_messages", &[0, 1])?, expected(|it| it.2));
    assert_eq!(sums(output, "sent_bytes", &[0, 1])?, expected(|it| it.3));
    Ok(())
}

fn in_finalize(mpi: Mpi) -> Result<()> {
    let folder = mpi.patterns()?;
    let job = mpi.traced(folder.path(), "--format json", "farewell");
    let output = job.succeed()?;
    assert_eq!(sums(&output, "unmatched", &[])?[&vec![]], 0);
    // Each rank has one barrier after its error handler has jumped, and deeper in the stack.
    let rows = output.rows("calls")?;
    let barriers = rows.iter().filter(|it| it["keys"][1] == "MPI_Barrier");
    assert_eq!(Vec::from_iter(barriers.map(|it| &it["value"])), [1; 4]);
    has_matrix(&output, RING)
}

/// The slow rank sleeps for three quarters of a second, and all three others wait for most of that.
fn is_right(output: &Output, matrix: Matrix) -> Result<()> {
    has_matrix(output, matrix)?;
    assert_eq!(sums(output, "unmatched", &[])?[&vec![]], 0);
    let caused = sums(output, "waited_ns", &[3])?;
    let (late, &ns) = caused
        .iter()
        .max_by_key(|it| it.1)
        .context("nobody waited")?;
    ensure!(
        *late == [SLOW] && (SECOND..3 * SECOND).contains(&ns),
        "{caused:?}"
    );
    for name in ["compute_ns", "blocked_ns"] {
        let ns = sums(output, name, &[0])?[&vec![SLOW]];
        ensure!((SECOND / 2..SECOND).contains(&ns), "@{name} is {ns}");
    }
    Ok(())
}

/// The schema's reader fails if a flow ends before it has begun.
fn has_flows(trace: &Path, matrix: Matrix) -> Result<()> {
    let events = crate::timeline::decode(trace)?;
    let rank = |event: &Value| {
        event["comm"]
            .as_str()?
            .split(' ')
            .nth(1)?
            .parse::<i64>()
            .ok()
    };
    let by_thread = BTreeMap::from_iter(events.iter().map(|it| (it["tid"].as_i64(), rank(it))));
    let mut flows = BTreeMap::new();
    for event in &events {
        for from in event["from"].as_array().into_iter().flatten() {
            *flows
                .entry((by_thread[&from.as_i64()], rank(event)))
                .or_insert(0) += 1;
        }
    }
    assert_eq!(
        flows,
        matrix
            .iter()
            .map(|it| ((Some(it.0), Some(it.1)), ROUNDS * it.2))
            .collect()
    );
    let sleeps = events
        .iter()
        .filter(|it| rank(it) == Some(SLOW) && it["name"] == "blocked");
    ensure!(
        sleeps
            .filter(|it| it["ns"].as_i64() > Some(SECOND / 10))
            .count()
            >= 3
    );
    Ok(())
}

fn in_c(mpi: Mpi, pattern: &str, matrix: Matrix) -> Result<()> {
    let folder = mpi.patterns()?;
    let options = "--format json --also text:text --also perfetto:trace --also svg:picture";
    is_right(
        &mpi.traced(folder.path(), options, pattern).succeed()?,
        matrix,
    )?;
    let read = |name| fs::read_to_string(folder.path().join(name));
    ensure!(
        read("text")?.starts_with("Rank 2 is the slow one"),
        read("text")?
    );
    assert_eq!(
        read("picture")?.matches("<title>from ").count(),
        matrix.len()
    );
    has_flows(&folder.path().join("trace"), matrix)
}

fn in_fortran(mpi: Mpi, binding: &str) -> Result<()> {
    let request = if binding == "mpi" {
        "integer"
    } else {
        "type(MPI_Request)"
    };
    let flags = format!("-DBINDING={binding} '-DREQUEST={request}'");
    let folder = mpi.build("mpifort", "a.F90", include_str!("mpi/ring.F90"), &flags)?;
    let output = mpi.traced(folder.path(), "--format json", "").succeed()?;
    is_right(&output, RING)?;
    // Five of each of four calls, `MPI_Init` and `MPI_Finalize`: none is counted twice.
    ensure!(
        sums(&output, "calls", &[0])?.into_values().eq([22; 4]),
        "{output}"
    );
    Ok(())
}

/// Only the module sees MPI, it reaches that by tail calls, and another module has a stub of MPI.
fn in_a_module(mpi: Mpi) -> Result<()> {
    let text = "#include <mpi.h>
        int begin(void) { return MPI_Init(0, 0); }
        int meet(void) { return MPI_Barrier(MPI_COMM_WORLD); }
        int end(void) { return MPI_Finalize(); }";
    let folder = mpi.build("mpicc", "a.c", text, "-shared -fPIC")?;
    let stub = "int MPI_Barrier(void) { return 41; } int meet(void) { return MPI_Barrier() + 1; }";
    let host = "import ctypes
stub, real = ctypes.CDLL('./stub'), ctypes.CDLL('./program')
assert [stub.meet(), real.begin(), stub.meet(), real.meet(), real.end()] == [42, 0, 42, 0, 0]";
    let script = format!(
        "gcc -O0 -shared -fPIC -xc - -o stub <<<\"$STUB\"; tracer mpi --format json -- {} python3 -c \"$HOST\"",
        mpi.launcher()
    );
    let output = shell(script)
        .env("STUB", stub)
        .env("HOST", host)
        .current_dir(&folder)
        .succeed()?;
    ensure!(
        sums(&output, "calls", &[0])?.into_values().eq([3; 4]),
        "{output}"
    );
    Ok(())
}

/// Each rank has a tracer. The odd ones have another name and a monotonic clock that is a day ahead.
/// No namespace moves the time of day, so that is then set back in their files.
fn two_hosts(mpi: Mpi) -> Result<()> {
    let folder = mpi.patterns()?;
    let each = r#"rank=${OMPI_COMM_WORLD_RANK-$PMI_RANK}; host=h$((rank % 2))
        exec unshare --uts --time --monotonic $((rank % 2 * 86400)) sh -c "hostname $host
            exec tracer mpi --format json -o $1.$host.$rank.json -- unshare --uts sh -c 'hostname $HOSTNAME; exec ./program $1'""#;
    fs::write(folder.path().join("each"), each)?;
    for (pattern, matrix) in &PATTERNS[..3] {
        let run = shell(format!("{} bash each {pattern}", mpi.launcher()));
        run.current_dir(&folder)
            .timeout(Duration::from_secs(60))
            .succeed()?;
        for rank in [1, 3] {
            let path = folder.path().join(format!("{pattern}.h1.{rank}.json"));
            let text = fs::read_to_string(&path)?;
            let (header, rest) = text.split_once('\n').context("no header")?;
            let mut header: Value = serde_json::from_str(header)?;
            header["start_unix_ns"] =
                (header["start_unix_ns"].as_i64().context("no start")? - 3 * SECOND).into();
            fs::write(path, format!("{header}\n{rest}"))?;
        }
        let merge = |script: String| shell(script).current_dir(&folder).succeed();
        let merged = merge(format!("tracer merge --format json {pattern}.*.json"))?;
        is_right(&merged, matrix)?;
        ensure!(
            merged.stderr.contains("the times from h1 were moved by"),
            "{merged}"
        );
        // In two steps, as a large cluster would.
        merge(format!(
            "for host in h0 h1; do tracer merge --format json -o $host.all {pattern}.$host.*.json; done
             tracer merge --format perfetto -o trace h0.all h1.all"
        ))?;
        has_flows(&folder.path().join("trace"), matrix)?;
    }
    Ok(())
}

fn a_message_that_nobody_takes_is_counted() -> Result<()> {
    let folder = OPEN_MPI.patterns()?;
    let output = OPEN_MPI.traced(folder.path(), "", "astray").succeed()?;
    ensure!(
        output.stderr.contains("no partner was found for 1 send,"),
        "{output}"
    );
    ensure!(
        output.stdout.starts_with("Some waits are not known"),
        "{output}"
    );
    Ok(())
}

fn a_rank_that_hangs_is_shown() -> Result<()> {
    let folder = OPEN_MPI.patterns()?;
    let running = OPEN_MPI.traced(folder.path(), "", "stuck").spawn()?;
    running.wait_for_stdout("stuck")?;
    std::thread::sleep(Duration::from_millis(500));
    let output = running.interrupt()?;
    for words in [
        "rank=1 call=MPI_Recv",
        "rank=0 call=MPI_Finalize",
        "4 ranks did not get through",
    ] {
        ensure!(output.stderr.contains(words), "{output}");
    }
    Ok(())
}

fn a_short_history_leaves_the_sums_whole() -> Result<()> {
    let folder = OPEN_MPI.patterns()?;
    let output = OPEN_MPI
        .traced(folder.path(), "--format json --history 1k", "ring")
        .succeed()?;
    ensure!(
        output.stderr.contains("cover only the start of 4 ranks"),
        "{output}"
    );
    has_matrix(&output, RING)
}

fn without_mpi_it_says_so() -> Result<()> {
    let output = tracer(["mpi", "--", "sh", "-c", "echo $LD_PRELOAD"]).succeed()?;
    ensure!(
        output.stderr.contains("was seen to call MPI_Init"),
        "{output}"
    );
    let library = output.stdout.trim();
    ensure!(
        library.contains("libtracer-mpi") && !Path::new(library).exists(),
        "{output}"
    );
    let output = tracer(["mpi", "-p", &std::process::id().to_string()]).run()?;
    ensure!(
        output.status != 0 && output.stderr.contains("they need `-- COMMAND`"),
        "{output}"
    );
    Ok(())
}
