//! Builds each image's unwind table once, and puts it in the kernel as a search tree.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, HashMap, Map, MapData};
use tracer_common::stack::{Table, node};
use tracer_process::elf::Elf;
use tracer_process::frames::{Contents, Image};
use tracer_process::unwind;

use super::lock;

/// The kernel keeps few large elements in stock, and makes more a moment after it runs out.
const RETRIES: u32 = 100;
const RETRY_AFTER: Duration = Duration::from_micros(200);

pub struct Tables {
    roots: Mutex<Array<MapData, u64>>,
    /// `None` if the program follows only frame pointers.
    jobs: Option<Sender<Job>>,
}

enum Job {
    Build(Arc<Image>),
    /// Dropped once the jobs before it are done.
    Signal(Sender<()>),
}

struct Nodes {
    map: HashMap<MapData, u32, [u8; node::SIZE]>,
    used: u32,
}

impl Tables {
    pub fn start(roots: Map, nodes: Option<Map>) -> Result<Arc<Self>> {
        let (jobs, queue) = mpsc::channel();
        let tables = Arc::new(Self {
            roots: Mutex::new(roots.try_into()?),
            jobs: nodes.is_some().then_some(jobs),
        });
        let Some(nodes) = nodes else {
            return Ok(tables);
        };
        let (map, weak) = (nodes.try_into()?, Arc::downgrade(&tables));
        let mut nodes = Nodes { map, used: 0 };
        thread::Builder::new().spawn(move || {
            while let Some((job, tables)) = queue.recv().ok().zip(weak.upgrade()) {
                match job {
                    Job::Build(image) => match nodes.build(&image) {
                        Ok(table) => tables.set(image.number, table),
                        Err(error) => image.warn(format_args!("{error:#}")),
                    },
                    Job::Signal(signal) => drop(signal),
                }
            }
        })?;
        Ok(tables)
    }

    pub fn are_used(&self) -> bool {
        self.jobs.is_some()
    }

    /// If this fails, the image's stacks are marked as incomplete.
    pub fn set(&self, image: u32, table: Table) {
        let _ = lock(&self.roots).set(image, table.0, 0);
    }

    pub fn build(&self, image: Arc<Image>) {
        self.set(image.number, Table::MISSING);
        self.queue(Job::Build(image));
    }

    /// Waits for the tables that have been asked for.
    pub fn wait(&self, patience: Duration) {
        let (signal, done) = mpsc::channel();
        self.queue(Job::Signal(signal));
        let _ = done.recv_timeout(patience);
    }

    fn queue(&self, job: Job) {
        if let Some(jobs) = &self.jobs {
            let _ = jobs.send(job);
        }
    }
}

impl Nodes {
    fn build(&mut self, image: &Image) -> Result<Table> {
        let Contents::File(contents) = &image.contents else {
            return Ok(Table::NONE);
        };
        let elf = Elf::read(contents.file.clone())?;
        let rules = unwind::rules(&elf)?;
        if let Some(damage) = elf.damage.or(rules.damage) {
            image.warn(damage);
        }
        if rules.rows.is_empty() {
            return Ok(Table::NONE);
        }
        let needed = rules.rows.len() / (node::ENTRIES - 1) + Table::MAX_LEVELS as usize;
        ensure!(
            self.used as usize + needed <= node::LIMIT as usize,
            "the memory for unwind tables is full"
        );
        let (mut level, mut levels) = (rules.rows, 0);
        while levels == 0 || level.len() > 1 {
            let parents = level.chunks(node::ENTRIES).map(|entries| self.add(entries));
            (level, levels) = (parents.collect::<Result<_>>()?, levels + 1);
        }
        Ok(Table::tree(level[0].1 as u32, levels))
    }

    /// Returns the new node's entry in its parent.
    fn add(&mut self, entries: &[(u32, u64)]) -> Result<(u32, u64)> {
        let mut bytes = [0xff; node::SIZE];
        let (starts, values) = bytes.split_at_mut(node::VALUES);
        let places = (starts.as_chunks_mut().0.iter_mut()).zip(values.as_chunks_mut().0);
        for ((start, value), entry) in places.zip(entries) {
            (*start, *value) = (entry.0.to_ne_bytes(), entry.1.to_ne_bytes());
        }
        self.used += 1;
        let mut retries = 0..RETRIES;
        while let Err(error) = self.map.insert(self.used, bytes, 0) {
            if retries.next().is_none() {
                return Err(error).context("the kernel has no memory for its unwind table");
            }
            thread::sleep(RETRY_AFTER);
        }
        Ok((entries[0].0, self.used.into()))
    }
}
