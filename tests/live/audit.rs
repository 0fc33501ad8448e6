//! `ioaudit` on benchmarks that are sound, on some that are wrong on purpose, and on real programs.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tracer_tests::{Disk, FileSystem, Job, On, Output, Test, shell, tracer};

const MIB: i64 = 1 << 20;
const FILL: &str = "dd if=/dev/urandom of=data bs=1M count=16 oflag=direct status=none";
const FIO: &str = "fio --name=job --filename=data --size=16m --output=/dev/null";
const POSTGRES: &str = "/usr/lib/postgresql/15/bin";

pub fn tests() -> Vec<Test> {
    let mut tests = vec![
        Test::new("warm_cache_and_tmpfs", warm_cache_and_tmpfs),
        Test::new("tiny_synced_writes", tiny_synced_writes),
        Test::new("buffered_libaio", buffered_libaio).needs("fio"),
        Test::new("wasted_read_ahead", wasted_read_ahead),
        Test::new(
            "neighbour_on_another_partition",
            neighbour_on_another_partition,
        ),
        Test::new("earlier_and_overwritten_data", earlier_and_overwritten_data),
        Test::new("zeroes_and_discards", zeroes_and_discards),
        Test::new("cp_tar_and_sqlite", cp_tar_and_sqlite).needs("sqlite3"),
        Test::new("postgresql", postgresql).needs(format!("{POSTGRES}/psql")),
        Test::new("stacked_device", stacked_device)
            .on(On::Guest)
            .needs("dmsetup"),
    ];
    for kind in [FileSystem::Ext4, FileSystem::Xfs, FileSystem::Btrfs] {
        let case = |name, run: fn(FileSystem) -> Result<()>| {
            Test::new(format!("{name}::{kind}"), move || run(kind))
        };
        // The script takes long to load under emulation, so the guest runs only a few.
        let on = if matches!(kind, FileSystem::Btrfs) {
            On::Both
        } else {
            On::Host
        };
        tests.push(case("sound_fio", sound_fio).needs("fio").on(on));
        tests.push(case("never_reaches_the_disk", never_reaches_the_disk).on(on));
    }
    tests
}

struct Audit(Output);

fn command(script: &str) -> Job {
    tracer(["ioaudit", "--format", "json", "--", "sh", "-ec", script])
}

/// Runs both scripts on the disk, and audits the second.
fn audit(disk: &Disk, setup: &str, script: &str) -> Result<Audit> {
    let folder = disk.mount_point();
    shell(format!("{setup}\nsync -f ."))
        .current_dir(folder)
        .succeed()?;
    Ok(Audit(command(script).current_dir(folder).succeed()?))
}

impl Audit {
    /// Fails unless these are all the warnings and doubts. With none, it must be called sound.
    fn finds(&self, expected: &[&str]) -> Result<()> {
        let mut verdicts = self.0.objects("verdict")?;
        verdicts.retain(|it| it["level"] != "note" || it["name"] == "sound");
        let names = Vec::from_iter(verdicts.iter().map(|it| it["name"].as_str().unwrap_or("")));
        let expected = if expected.is_empty() {
            &["sound"]
        } else {
            expected
        };
        ensure!(
            names == expected,
            "expected {expected:?}, found {names:?}\n{}",
            self.0
        );
        Ok(())
    }

    fn verdict(&self, name: &str) -> Result<Value> {
        let mut verdicts = self.0.objects("verdict")?.into_iter();
        verdicts
            .find(|it| it["name"] == name)
            .with_context(|| format!("no verdict {name}"))
    }

    fn figure(&self, verdict: &str) -> Result<f64> {
        self.verdict(verdict)?["figure"]
            .as_f64()
            .context("no figure")
    }

    fn sum(&self, aggregation: &str, wanted: impl Fn(&Value) -> bool) -> Result<i64> {
        let rows = self.0.rows(aggregation)?;
        let chosen = rows.iter().filter(|it| wanted(&it["keys"]));
        Ok(chosen.filter_map(|it| it["value"].as_i64()).sum())
    }

    /// A column of the files whose paths end in this way.
    fn file(&self, column: &str, end: &str) -> Result<i64> {
        self.sum(&format!("{column}_bytes"), |keys| {
            keys[0].as_str().is_some_and(|it| it.ends_with(end))
        })
    }

    fn traffic(&self, direction: &str, device: &str, source: &str) -> Result<i64> {
        self.sum(&format!("device_{direction}_bytes"), |keys| {
            keys[0] == device && keys[1] == source
        })
    }

    /// Fails unless the kernel counted at least this much, and tracer the same to within 1%.
    fn balances(&self, device: &str, least: i64) -> Result<()> {
        let (mut kernel, mut remainder) = (0, 0);
        for direction in ["read", "written"] {
            kernel += self.sum(&format!("kernel_{direction}_bytes"), |keys| {
                keys[0] == device
            })?;
            remainder += self.traffic(direction, device, "remainder")?.abs();
        }
        ensure!(kernel >= least, "the kernel counted only {kernel} bytes");
        ensure!(
            100 * remainder < kernel,
            "{remainder} of {kernel} bytes remain"
        );
        Ok(())
    }
}

fn sound_fio(kind: FileSystem) -> Result<()> {
    let disk = Disk::mounted(kind)?;
    let job = format!("{FIO} --rw=randrw --bs=64k --direct=1 --ioengine=libaio --iodepth=8");
    let audit = audit(&disk, FILL, &job)?;
    audit.finds(&[])?;
    assert_eq!(
        audit.file("read", "/data")? + audit.file("written", "/data")?,
        16 * MIB
    );
    audit.balances(disk.name(), 16 * MIB)
}

/// A cache can lose a few pages at any time, so not every byte need be a hit.
fn warm_cache_and_tmpfs() -> Result<()> {
    let disk = Disk::mounted(FileSystem::Ext4)?;
    let script = "mount -t tmpfs none memory; cat data data data >memory/copy";
    let script = format!("unshare -m sh -ec '{script}'");
    let audit = audit(
        &disk,
        "mkdir memory; head -c 8M /dev/urandom >data",
        &script,
    )?;
    audit.finds(&["memory_file_system", "cached_reads"])?;
    assert_eq!(audit.file("read", "/data")?, 24 * MIB);
    assert_eq!(
        audit.file("cached", "/data")? + audit.file("disk_read", "/data")?,
        24 * MIB
    );
    assert_eq!(audit.file("written", "/memory/copy")?, 24 * MIB);
    Ok(())
}

fn never_reaches_the_disk(kind: FileSystem) -> Result<()> {
    let disk = Disk::mounted(kind)?;
    let script = "
        dd if=sparse of=/dev/null bs=1M status=none
        dd if=reserved of=/dev/null bs=1M iflag=direct status=none
        for name in kept gone cut; do dd if=/dev/zero of=$name bs=1M count=4 conv=notrunc status=none; done
        rm gone
        truncate -s 2M cut";
    let audit = audit(
        &disk,
        "truncate -s 8M sparse; fallocate -l 8M reserved",
        script,
    )?;
    audit.finds(&["holes", "left_dirty", "deleted_dirty"])?;
    assert_eq!(audit.figure("holes")?, 1.0);
    let fates = |file| -> Result<_> {
        let [dirty, deleted, written] =
            ["dirty", "deleted", "disk_written"].map(|it| audit.file(it, file));
        Ok([dirty?, deleted?, written?])
    };
    assert_eq!(fates("/kept")?, [4 * MIB, 0, 0]);
    assert_eq!(fates("/gone")?, [0, 4 * MIB, 0]);
    // XFS writes some of a file as it truncates it, and how much depends on the kernel.
    let cut = fates("/cut")?;
    assert_eq!(cut.iter().sum::<i64>(), 4 * MIB);
    assert!((2 * MIB - 4096..=2 * MIB).contains(&cut[1]), "{cut:?}");
    Ok(())
}

fn tiny_synced_writes() -> Result<()> {
    let disk = Disk::mounted(FileSystem::Ext4)?;
    let audit = audit(
        &disk,
        "",
        "dd if=/dev/zero of=log bs=512 count=64 oflag=dsync status=none",
    )?;
    audit.finds(&["amplified_writes"])?;
    // Each write takes a whole block, and a commit of at least two.
    assert_eq!(audit.file("disk_written", "/log")?, 64 * 4096);
    let journal = audit.traffic("written", disk.name(), "metadata")?;
    assert!(journal >= 64 * 8192, "{journal}");
    assert_eq!(
        audit.figure("amplified_writes")?,
        8.0 + journal as f64 / (64.0 * 512.0)
    );
    audit.balances(disk.name(), 64 * 12_288)
}

fn buffered_libaio() -> Result<()> {
    let disk = Disk::mounted(FileSystem::Ext4)?;
    let job = format!("{FIO} --rw=randread --ioengine=libaio --iodepth=16 --io_size=4m");
    let audit = audit(&disk, FILL, &job)?;
    audit.finds(&["shallow_queue"])?;
    let message = audit.verdict("shallow_queue")?["message"].to_string();
    assert!(
        message.contains("never held more than one I/O"),
        "{message}"
    );
    Ok(())
}

fn wasted_read_ahead() -> Result<()> {
    let disk = Disk::mounted(FileSystem::Ext4)?;
    let script = "for n in 1 2 3 4; do dd if=data$n of=/dev/null bs=4k count=1 status=none; done";
    let setup = "for n in 1 2 3 4; do dd if=/dev/zero of=data$n bs=1M count=1 oflag=direct status=none; done";
    let audit = audit(&disk, setup, script)?;
    audit.finds(&["unused_read_ahead"])?;
    assert_eq!(audit.file("read", "/data1")?, 4096);
    assert_eq!(
        audit.file("unused", "/data1")?,
        audit.file("disk_read", "/data1")? - 4096
    );
    Ok(())
}

/// The neighbour does all its work while the benchmark waits at a pipe.
fn neighbour_on_another_partition() -> Result<()> {
    let (disk, folder) = (Disk::raw(64 << 20)?, tempfile::tempdir()?);
    let device = disk.device().display().to_string();
    let script = format!(
        "addpart {device} 1 2048 32768; addpart {device} 2 65536 32768
         mkfifo begun ended; cp /bin/dd noisy
         (read <begun; ./noisy if=/dev/zero of={device}p2 bs=64k count=128 oflag=direct status=none; echo >ended) &
         tracer ioaudit --format json -- sh -ec 'echo >begun; read line <ended
             dd if={device}p1 of=/dev/null bs=64k count=128 iflag=direct status=none'"
    );
    let audit = Audit(shell(script).current_dir(&folder).succeed()?);
    audit.finds(&["neighbours"])?;
    let noisy = json!([disk.name(), "other", "noisy"]);
    assert_eq!(
        audit.sum("device_written_bytes", |keys| *keys == noisy)?,
        8 * MIB
    );
    assert_eq!(audit.file("disk_read", "p1")?, 8 * MIB);
    audit.balances(disk.name(), 16 * MIB)
}

fn earlier_and_overwritten_data() -> Result<()> {
    let disk = Disk::mounted(FileSystem::Ext4)?;
    shell("head -c 4M /dev/zero >old")
        .current_dir(disk.mount_point())
        .succeed()?;
    let script = "for n in 1 2; do dd if=/dev/zero of=new bs=1M count=4 conv=notrunc status=none; done; sync -f .";
    let audit = Audit(command(script).current_dir(disk.mount_point()).succeed()?);
    audit.finds(&["absorbed_writes", "earlier_writes"])?;
    assert_eq!(audit.file("disk_written", "/new")?, 4 * MIB);
    assert_eq!(audit.traffic("written", disk.name(), "earlier")?, 4 * MIB);
    Ok(())
}

/// A loop device can zero a range only if its file is on a real file system.
fn zeroes_and_discards() -> Result<()> {
    let disk = Disk::mounted(FileSystem::Ext4)?;
    let script = "
        truncate -s 16M image; device=$(losetup -f --show image); trap 'losetup -d $device' EXIT
        tracer ioaudit --format json --device $device -- sh -ec \"
            blkdiscard -fz -l 4M $device; blkdiscard -f -o 8M -l 2M $device\" 2>/dev/null";
    let audit = Audit(shell(script).current_dir(disk.mount_point()).succeed()?);
    let kernel = audit.0.rows("kernel_written_bytes")?;
    assert_eq!(kernel.len(), 1);
    let device = kernel[0]["keys"][0].as_str().context("no device")?;
    assert_eq!(audit.traffic("written", device, "zeroing")?, 4 * MIB);
    assert_eq!(audit.traffic("discarded", device, "benchmark")?, 2 * MIB);
    assert_eq!(audit.traffic("discarded", device, "remainder")?, 0);
    audit.balances(device, 4 * MIB)
}

fn cp_tar_and_sqlite() -> Result<()> {
    let disk = Disk::mounted(FileSystem::Ext4)?;
    let setup = format!(
        "{FILL}; mkdir tree; split -b 8k -a 3 --additional-suffix=.part data tree/; tar cf tree.tar tree; rm -r tree
         (echo 'create table t(a);'; seq -f 'insert into t values(%g);' 50) >rows.sql"
    );
    let audit = audit(
        &disk,
        &setup,
        "cp data copy; tar xf tree.tar; sqlite3 db <rows.sql; sync -f .",
    )?;
    assert_eq!(audit.file("written", "/copy")?, 16 * MIB);
    assert_eq!(audit.file("written", ".part")?, 16 * MIB);
    assert_eq!(audit.file("dirty", "")?, 0);
    let rows = audit.0.rows("written_bytes")?;
    let count = |end| {
        rows.iter()
            .filter(|it| it["keys"][0].as_str().is_some_and(|it| it.ends_with(end)))
            .count()
    };
    assert_eq!([count(".part"), count("/db-journal")], [2048, 1]);
    audit.balances(disk.name(), 32 * MIB)
}

/// The server is already running, and a client loads it.
fn postgresql() -> Result<()> {
    let disk = Disk::mounted(FileSystem::Ext4)?;
    let script = format!(
        r#"PATH={POSTGRES}:$PWD/unpacked{POSTGRES}:$PATH; export PGHOST=$PWD/db PGUSER=t PGDATABASE=postgres
        [ -x {POSTGRES}/postgres ] || (apt-get -qq download postgresql-15 2>/dev/null; dpkg -x *.deb unpacked)
        as="setpriv --reuid nobody --regid nogroup --clear-groups"
        install -d -o nobody db; $as initdb -N -A trust -U t --no-locale db >/dev/null
        $as postgres -D db -k $PGHOST -h '' 2>/dev/null & server=$!
        trap 'kill -QUIT $server; wait' EXIT
        until pg_isready -q; do sleep 0.1; done
        pgbench -qi 2>/dev/null; sync -f .
        mkfifo said; tracer ioaudit --format json -p $server 2>said & audit=$!
        exec 3<said; read <&3
        pgbench -c 2 -t 100 >/dev/null 2>&1; psql -qc checkpoint
        kill -TERM $audit; wait $audit"#
    );
    let audit = Audit(shell(script).current_dir(disk.mount_point()).succeed()?);
    let is_log = |keys: &Value| keys[0].as_str().is_some_and(|it| it.contains("/pg_wal/"));
    assert!(audit.sum("disk_written_bytes", is_log)? >= 100 * 8192);
    audit.balances(disk.name(), 100 * 8192)
}

fn stacked_device() -> Result<()> {
    let (disk, folder) = (Disk::raw(64 << 20)?, tempfile::tempdir()?);
    let script = format!(
        "modprobe dm-mod
         dmsetup create volume --noudevsync --table '0 120000 linear {} 2048'; dmsetup mknodes
         trap 'umount mnt; dmsetup remove --noudevsync volume' EXIT
         mkfs.ext4 -q -b 4096 -E lazy_itable_init=0,nodiscard /dev/mapper/volume
         mkdir mnt; mount /dev/mapper/volume mnt
         tracer ioaudit --format json -- dd if=/dev/zero of=mnt/data bs=1M count=8 conv=fsync status=none",
        disk.device().display()
    );
    let audit = Audit(shell(script).current_dir(&folder).succeed()?);
    audit.finds(&[])?;
    assert_eq!(audit.file("disk_written", "/data")?, 8 * MIB);
    for device in ["dm-0", disk.name()] {
        assert_eq!(audit.traffic("written", device, "benchmark")?, 8 * MIB);
        audit.balances(device, 8 * MIB)?;
    }
    Ok(())
}
