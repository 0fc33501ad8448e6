//! A profile: paths from a process down to a function, each with a weight.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexMap;
use tracer_common::aggregation::AggFunction;
use tracer_common::frame::{Frame, FrameKind};
use tracer_common::value::Unit;

use crate::display::{caption, value};
use crate::model::{Aggregation, Column, Outline, Report, Role, Schema, Value, Weighs};
use crate::units::{Human, without_ns};

/// With fewer, a function's share is uncertain by ten points or more.
const ENOUGH_SAMPLES: i128 = 100;

fn counts_samples(schema: &Schema) -> bool {
    schema.weighs == Some(Weighs::Samples)
}

/// One key of an aggregation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Path {
    /// The keys that are not stacks, as text; empty where there is nothing to show.
    pub labels: Vec<String>,
    /// Outermost first. A key between two stacks is here, as a frame of no module.
    pub frames: Vec<Arc<Frame>>,
}

/// Another aggregation of the same table, such as the number of sleeps behind a time.
#[derive(Clone)]
pub struct Extra {
    pub name: String,
    pub unit: Option<Unit>,
    is_count: bool,
}

impl Extra {
    /// Such as `, 3 sleeps`; nothing for 0.
    pub fn remark(&self, number: i128) -> String {
        let singular = self.name.strip_suffix('s').filter(|_| self.is_count);
        match (number, singular) {
            (0, _) => String::new(),
            (1, Some(name)) => format!(", 1 {name}"),
            _ => format!(", {} {}", Human(number, self.unit), self.name),
        }
    }
}

pub struct Profile {
    pub name: String,
    pub unit: Option<Unit>,
    /// Whether it comes from a timer, and so is an estimate.
    pub sampled: bool,
    /// The time between samples, if that is known.
    pub period_ns: Option<u64>,
    /// Of [`Path::labels`].
    pub label_columns: Vec<Column>,
    pub extras: Vec<Extra>,
    /// The weight, then a number for each of `extras`.
    pub paths: IndexMap<Path, Vec<i128>>,
    /// Profiles in other units, which cannot share a file with this one.
    pub omitted: BTreeSet<String>,
    /// How many keys had a total below 0.
    negative: usize,
    keeps_lines: bool,
    /// One frame for each function, which the paths share.
    functions: HashMap<(Frame, FrameKind), Arc<Frame>>,
}

fn unit_of(schema: &Schema) -> Option<Unit> {
    schema.unit.filter(|_| schema.function == AggFunction::Sum)
}

fn label(key: &Value) -> String {
    match key {
        Value::Symbol(frame) if **frame == Frame::unnamed(0) => String::new(),
        _ => value::one_line(key),
    }
}

/// The positions of the keys that are labels, and of those that make frames, outermost first.
fn arrange(columns: &[Column]) -> (Vec<usize>, Vec<usize>) {
    let first = columns.iter().position(Column::is_stack).unwrap_or(0);
    let end = columns
        .iter()
        .rposition(Column::is_stack)
        .map_or(0, |at| at + 1);
    let mut frames: Vec<_> = (first..end).collect();
    // User code calls the kernel, whichever of the two the script names first.
    if let [a, b, ..] = frames[..]
        && columns[a].role == Role::KernelStack
        && columns[b].role == Role::UserStack
    {
        frames.swap(0, 1);
    }
    ((0..first).chain(end..columns.len()).collect(), frames)
}

fn frames_of(column: &Column, key: &Value, out: &mut Vec<Arc<Frame>>) {
    if let Value::Stack(frames) = key {
        return out.extend(frames.iter().rev().cloned());
    }
    let text = label(key);
    if !text.is_empty() {
        out.push(Frame::marker(&format!("[{}: {text}]", column.label)).into());
    }
}

impl Profile {
    /// The profile that the first aggregation of a report is, if it is one. `normalize()` does
    /// not apply, as the unit would be lost.
    pub fn new(report: &Report, outline: &Outline) -> Option<Self> {
        Self::with_detail(report, outline, false)
    }

    /// With `keeps_lines`, samples at different places in a function stay apart.
    pub(super) fn with_detail(
        report: &Report,
        outline: &Outline,
        keeps_lines: bool,
    ) -> Option<Self> {
        let (first, others) = report.aggregations.split_first()?;
        let adds_up = |each: &&Aggregation| {
            matches!(each.schema.function, AggFunction::Count | AggFunction::Sum)
        };
        if first.schema.weighs.is_none() || !others.iter().all(adds_up) {
            return None;
        }
        let columns = report.keys();
        let (labels, frames) = arrange(columns);
        let mut schemas = report.aggregations.iter().map(|each| &each.schema);
        let mut profile = Self {
            name: without_ns(first.schema.title()).into(),
            unit: unit_of(&first.schema),
            sampled: outline.only_samples || schemas.any(counts_samples),
            period_ns: outline.sample_period_ns,
            label_columns: labels.iter().map(|&at| columns[at].clone()).collect(),
            extras: others
                .iter()
                .map(|other| Extra {
                    name: without_ns(other.schema.title()).into(),
                    unit: unit_of(&other.schema),
                    is_count: other.schema.function == AggFunction::Count,
                })
                .collect(),
            paths: IndexMap::new(),
            omitted: BTreeSet::new(),
            negative: 0,
            keeps_lines,
            functions: HashMap::default(),
        };
        if first.schema.function == AggFunction::Count {
            profile.name = if profile.sampled { "samples" } else { "events" }.into();
            if first.schema.name != "_" && !counts_samples(&first.schema) {
                profile.name.clone_from(&first.schema.name);
            }
        }
        for (key, cell) in &first.rows {
            let weight = cell.result(first.schema.function);
            profile.negative += usize::from(weight < 0);
            if weight <= 0 {
                continue;
            }
            let mut path = Path {
                labels: labels.iter().map(|&at| label(&key[at])).collect(),
                frames: Vec::new(),
            };
            for &at in &frames {
                frames_of(&columns[at], &key[at], &mut path.frames);
            }
            let extras = others.iter().map(|other| {
                let cell = other.rows.get(key);
                cell.map_or(0, |cell| cell.result(other.schema.function))
            });
            profile.add(path, [weight].into_iter().chain(extras).map(i128::from));
        }
        Some(profile)
    }

    /// A sample can land on any instruction, so only its functions tell it from another.
    fn add(&mut self, mut path: Path, numbers: impl Iterator<Item = i128>) {
        if self.sampled && !self.keeps_lines {
            for frame in &mut path.frames {
                let function = self
                    .functions
                    .entry((super::functions::of(frame), frame.kind));
                *frame = (function.or_insert_with_key(|it| it.0.clone().into())).clone();
            }
        }
        let width = 1 + self.extras.len();
        let totals = self.paths.entry(path).or_insert_with(|| vec![0; width]);
        for (total, number) in totals.iter_mut().zip(numbers) {
            *total += number;
        }
    }

    /// Adds a later report of the same aggregation.
    pub fn absorb(&mut self, later: Self) {
        self.negative += later.negative;
        for (path, numbers) in later.paths {
            self.add(path, numbers.into_iter());
        }
    }

    /// Under `--per`, each group's own profile with its name, the heaviest first.
    pub fn groups(&self) -> Option<Vec<(&str, Self)>> {
        let (_, columns) = self
            .label_columns
            .split_first()
            .filter(|it| it.0.is_group())?;
        let empty = || Self {
            name: self.name.clone(),
            label_columns: columns.into(),
            extras: self.extras.clone(),
            paths: IndexMap::new(),
            omitted: BTreeSet::new(),
            functions: HashMap::default(),
            ..*self
        };
        let mut groups = IndexMap::new();
        for (path, numbers) in &self.paths {
            let (labels, frames) = (path.labels[1..].into(), path.frames.clone());
            let own = groups.entry(&*path.labels[0]).or_insert_with(empty);
            own.paths.insert(Path { labels, frames }, numbers.clone());
        }
        groups.sort_by_cached_key(|&name, it| (std::cmp::Reverse(it.total()), name));
        Some(groups.into_iter().collect())
    }

    /// The text of the path's key that has this role.
    pub fn label<'p>(&self, path: &'p Path, role: Role) -> Option<&'p str> {
        Some(&path.labels[self.label_columns.iter().position(|it| it.role == role)?])
    }

    /// The labels that are worth showing: not an empty one, nor a thread's name that is its process's.
    pub fn shown_labels<'p>(
        &'p self,
        path: &'p Path,
    ) -> impl Iterator<Item = (&'p Column, &'p String)> {
        let is_repeated = |column: &Column, label: &str| {
            column.role == Role::Thread && self.label(path, Role::Comm) == Some(label)
        };
        let labels = self.label_columns.iter().zip(&path.labels);
        labels.filter(move |(column, label)| !label.is_empty() && !is_repeated(column, label))
    }

    pub fn weighted(&self) -> impl Iterator<Item = (&Path, i128)> {
        self.paths.iter().map(|(path, numbers)| (path, numbers[0]))
    }

    fn column_total(&self, at: usize) -> i128 {
        self.paths.values().map(|numbers| numbers[at]).sum()
    }

    pub fn total(&self) -> i128 {
        self.column_total(0)
    }

    pub fn human(&self, weight: i128) -> String {
        Human(weight, self.unit).to_string()
    }

    /// Whether the weights are themselves numbers of samples.
    pub fn weighs_samples(&self) -> bool {
        self.sampled && self.unit.is_none()
    }

    fn samples(&self) -> Option<i128> {
        match self.extras.iter().position(|extra| extra.is_count) {
            _ if self.weighs_samples() => Some(self.total()),
            at => at
                .filter(|_| self.sampled)
                .map(|at| self.column_total(1 + at)),
        }
    }

    /// The total, with its unit and its name.
    pub fn amount(&self) -> String {
        let total = self.human(self.total());
        let about = if self.sampled && self.unit.is_some() {
            "about "
        } else {
            ""
        };
        format!("{about}{total} {}", caption::words(&self.name))
    }

    /// The same, and how many events or samples it comes from.
    pub fn caption(&self) -> String {
        let mut caption = self.amount();
        for (extra, at) in self.extras.iter().zip(1..) {
            caption += &extra.remark(self.column_total(at));
        }
        if let Some(period) = self.period_ns.filter(|_| self.weighs_samples()) {
            let time = |ns| Human(ns, Some(Unit::Nanoseconds));
            let (each, all) = (time(period.into()), time(self.total() * i128::from(period)));
            caption += &format!(", one for each {each} on a CPU: about {all}");
        }
        caption
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(samples @ ..ENOUGH_SAMPLES) = self.samples() {
            warnings.push(format!(
                "too few samples ({samples}) to trust their shares; trace for longer or sample faster"
            ));
        }
        if self.negative > 0 {
            let (count, name) = (self.negative, &self.name);
            warnings.push(format!(
                "keys of {name} with a negative total are left out: {count}"
            ));
        }
        warnings.extend(super::advice::on_names(self));
        let omitted = self.omitted.iter();
        warnings.extend(omitted.map(|name| format!("{name} is left out, as its unit differs")));
        warnings
    }
}
