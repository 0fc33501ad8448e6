//! Sums one interval's counts over a scope, and works out metrics from them.

use std::collections::{BTreeMap, HashMap};

use tracer_report::model::counters::{Figure, Missing, Scope};

use crate::machine::Site;
use crate::plan::{Derived, Input, Plan};
use crate::report::{Value, sum};

/// A value for each thread, socket or such.
pub type Values = BTreeMap<Option<u32>, Value>;

/// What was counted in one interval.
pub struct Interval<'a> {
    pub plan: &'a Plan<'a>,
    pub cpus: Vec<u32>,
    pub follows_process: bool,
    /// For each event that is supported.
    pub counts: Vec<Option<Vec<(Site, Value)>>>,
    pub seconds: f64,
    pub known: HashMap<(usize, Scope), Values>,
}

impl Interval<'_> {
    /// A process's counters cannot be split by CPU. Mixed with a socket's, they describe the node.
    pub fn settle(&self, input: Input, asked: Scope) -> Scope {
        match self.sources(input) {
            _ if !self.follows_process => asked,
            (true, true) => Scope::Node,
            (false, true) => asked,
            (_, false) => Scope::Process,
        }
    }

    /// Whether it rests on counters of a thread's own, and on ones that CPUs share.
    fn sources(&self, input: Input) -> (bool, bool) {
        match input {
            Input::Event(index) => {
                let is_shared = self.plan.events[index].scope() > Scope::Thread;
                (!is_shared, is_shared)
            }
            Input::Metric(index) => self.plan.metrics[index]
                .inputs()
                .map(|input| self.sources(input))
                .fold((false, false), |a, b| (a.0 | b.0, a.1 | b.1)),
            Input::Seconds | Input::Constant(_) => (false, false),
        }
    }

    fn everywhere(&self, scope: Scope, value: Value) -> Values {
        self.plan
            .topology
            .ids(scope, &self.cpus)
            .into_iter()
            .map(|id| (id, value))
            .collect()
    }

    pub fn values(&mut self, input: Input, scope: Scope) -> Values {
        let plan = self.plan;
        match input {
            Input::Seconds => self.everywhere(scope, Ok(Figure::exact(self.seconds))),
            Input::Constant(value) => {
                self.everywhere(scope, value.map(Figure::exact).ok_or(Missing::NotSupported))
            }
            Input::Event(index) => {
                let Some(counts) = &self.counts[index] else {
                    return self.everywhere(scope, Err(Missing::NotSupported));
                };
                let id = |site| match site {
                    Site::Cpu(cpu) => plan.topology.id(scope, cpu),
                    Site::Thread(_) | Site::AfterExec(_) => None,
                };
                let mut values = self.everywhere(scope, Err(Missing::NotCounted));
                values.extend(sums(counts.iter().map(|&(site, value)| (id(site), value))));
                values
            }
            Input::Metric(index) => {
                if !self.known.contains_key(&(index, scope)) {
                    let values = self.evaluate(&plan.metrics[index], scope);
                    self.known.insert((index, scope), values);
                }
                self.known[&(index, scope)].clone()
            }
        }
    }

    /// Counters are summed over the scope first, so that a ratio stays a ratio.
    fn evaluate(&mut self, derived: &Derived, scope: Scope) -> Values {
        let mut results = self.everywhere(scope, Err(Missing::Faulty));
        let Ok((formula, inputs)) = &derived.formula else {
            return results;
        };
        let inputs: Vec<_> = inputs
            .iter()
            .map(|&input| self.values(input, scope))
            .collect();
        for (id, result) in &mut results {
            let inputs = inputs
                .iter()
                .map(|values| values.get(id).copied().unwrap_or(Err(Missing::NotCounted)));
            if let Some(missing) = inputs.clone().filter_map(Result::err).max() {
                *result = Err(missing);
                continue;
            }
            let running = inputs
                .clone()
                .flatten()
                .map(|figure| figure.running)
                .fold(1.0, f64::min);
            let numbers: Vec<_> = inputs.flatten().map(|figure| figure.value).collect();
            *result = match formula.evaluate(&numbers) {
                value if value.is_finite() => Ok(Figure { value, running }),
                _ if derived.invalid_to_zero => Ok(Figure {
                    value: 0.0,
                    running,
                }),
                _ => Err(Missing::Undefined),
            };
        }
        results
    }

    pub fn totals(&self, values: &Values, scope: Scope, wider: Scope) -> Values {
        let topology = &self.plan.topology;
        let parents: HashMap<_, _> = self
            .cpus
            .iter()
            .map(|&cpu| (topology.id(scope, cpu), topology.id(wider, cpu)))
            .collect();
        sums(
            values
                .iter()
                .filter_map(|(id, &value)| Some((*parents.get(id)?, value))),
        )
    }
}

fn sums(values: impl Iterator<Item = (Option<u32>, Value)>) -> Values {
    let mut sums = Values::new();
    for (id, value) in values {
        sums.entry(id)
            .and_modify(|total| *total = sum([*total, value]))
            .or_insert(value);
    }
    sums
}
