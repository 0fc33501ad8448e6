//! Adds up pieces, and at last names them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use indexmap::IndexMap;

use super::history::Thread;
use super::walk::{About, Doubt, Hop, Piece};
use crate::analysis::Names;
use crate::analysis::row::{Handles, lock_name, name, space};
use crate::model::causes::{Cause, Link, Name, Part, Wait};

/// Of a long chain, this many links are kept at each end.
const KEPT_LINKS: usize = 6;
/// Past this many different pieces, new ones lose their stacks and chains, and then their details.
const MOST_KEYS: usize = 1 << 15;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Detail {
    Text {
        text: Name,
        file: Name,
        device: Name,
    },
    Lock {
        space: u64,
        address: u64,
        variable: u64,
    },
    Behind(Name),
    Doubt(Doubt),
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    cause: Cause,
    /// 0 in a sum over operations, where threads are known by their names.
    tid: u32,
    comm: Name,
    arguments: Name,
    detail: Option<Detail>,
    stacks: Handles,
    /// A hash of the names and waits in the chain.
    chain: u64,
}

struct Share {
    ns: u64,
    thread: Rc<Thread>,
    chain: Vec<(Rc<Thread>, Wait, Handles)>,
    omitted_links: usize,
}

#[derive(Default)]
pub struct Tally {
    shares: IndexMap<Key, Share>,
    /// For each hop of the walk under way, the hash of its chain.
    chains: Vec<u64>,
}

impl Detail {
    pub fn of(about: &About) -> Option<Self> {
        let text = |text: &Name| Self::Text {
            text: text.clone(),
            file: Name::default(),
            device: Name::default(),
        };
        Some(match about {
            About::Nothing => return None,
            About::Exit => text(&name("exiting")),
            About::Behind(comm) => Self::Behind(Name::clone(comm)),
            About::Doubt(doubt) => Self::Doubt(*doubt),
            About::Object(it) if it.variable != 0 || it.space == space::KERNEL => Self::Lock {
                space: it.space,
                address: it.address,
                variable: it.variable,
            },
            About::Object(it) => Self::Text {
                text: it.detail.clone(),
                file: it.file.clone(),
                device: it.device.clone(),
            },
        })
    }

    /// In words, and the device.
    pub fn named(&self, names: Names) -> (Name, Name) {
        let text = match self {
            Self::Text { text, file, device } => {
                let both = match (&**text, &**file) {
                    (text, []) | ([], text) => name(text),
                    (text, file) => name([text, b": ", file].concat()),
                };
                return (both, device.clone());
            }
            Self::Behind(comm) => name([b"behind ", &**comm].concat()),
            &Self::Lock {
                space,
                address,
                variable,
            } => name(lock_name(space, address, variable, names)),
            Self::Doubt(doubt) => name(doubt.sentence()),
        };
        (text, Name::default())
    }
}

impl Doubt {
    fn sentence(self) -> String {
        match self {
            Self::Forgotten => "it is older than the history that is kept; raise --history".into(),
            Self::Lost => "records of this thread were lost".into(),
            Self::Exiting => {
                "the thread had exited, and its waits after that are not reported".into()
            }
            Self::Unreported => "the kernel did not report what woke the thread".into(),
            Self::StillWaiting(wait) => format!(
                "it was still waiting for {} when tracing stopped",
                wait.object()
            ),
            Self::Interrupt(wait) => format!("a device ended its wait for {}", wait.object()),
            Self::UnseenWaker => "a thread that tracer cannot see woke it".into(),
            Self::Deadlock => "deadlock".into(),
            Self::DeadOwner(tid) => format!("its lock's owner, thread {tid}, has exited"),
        }
    }
}

impl Tally {
    pub fn add(&mut self, hops: &[Hop], piece: &Piece) {
        for hop in &hops[self.chains.len()..] {
            let mut hasher = DefaultHasher::new();
            let above = hop.above.map(|above| self.chains[above]);
            (
                above,
                &hop.entry.thread.comm,
                hop.sleep.wait,
                hop.entry.stacks.user,
            )
                .hash(&mut hasher);
            self.chains.push(hasher.finish());
        }
        let key = Key {
            cause: piece.cause,
            tid: piece.thread.tid,
            comm: piece.thread.comm.clone(),
            arguments: piece.thread.process.arguments.borrow().clone(),
            detail: Detail::of(&piece.about),
            stacks: piece.stacks,
            chain: piece.hop.map_or(0, |hop| self.chains[hop]),
        };
        self.insert(key, piece.times[1] - piece.times[0], piece.thread, || {
            let hops =
                std::iter::successors(piece.hop, |&hop| hops[hop].above).map(|hop| &hops[hop]);
            let mut chain = Vec::from_iter(hops);
            chain.reverse();
            let middle = chain.len().min(KEPT_LINKS)
                ..chain
                    .len()
                    .saturating_sub(KEPT_LINKS)
                    .max(chain.len().min(KEPT_LINKS));
            let omitted = chain.drain(middle).count();
            let link = |hop: &Hop| (hop.entry.thread.clone(), hop.sleep.wait, hop.entry.stacks);
            (chain.into_iter().map(link).collect(), omitted)
        });
    }

    fn insert(
        &mut self,
        mut key: Key,
        ns: u64,
        thread: &Rc<Thread>,
        chain: impl FnOnce() -> (Vec<(Rc<Thread>, Wait, Handles)>, usize),
    ) {
        if self.shares.len() >= MOST_KEYS && !self.shares.contains_key(&key) {
            (key.stacks, key.chain) = Default::default();
            if self.shares.len() >= 2 * MOST_KEYS && !self.shares.contains_key(&key) {
                (key.tid, key.arguments, key.detail) = Default::default();
            }
        }
        let has_chain = key.chain != 0;
        let share = self.shares.entry(key).or_insert_with(|| {
            let (chain, omitted_links) = if has_chain {
                chain()
            } else {
                Default::default()
            };
            Share {
                ns: 0,
                thread: thread.clone(),
                chain,
                omitted_links,
            }
        });
        share.ns += ns;
    }

    /// Adds one operation's tally to this sum of them.
    pub fn absorb(&mut self, other: Self) {
        for (key, share) in other.shares {
            let key = Key { tid: 0, ..key };
            self.insert(key, share.ns, &share.thread, || {
                (share.chain, share.omitted_links)
            });
        }
    }

    pub fn named(&self, names: Names) -> Vec<Part> {
        let part = |(key, share): (&Key, &Share)| {
            let (detail, device) = key
                .detail
                .as_ref()
                .map(|it| it.named(names))
                .unwrap_or_default();
            let link = |(thread, wait, stacks): &(Rc<Thread>, Wait, Handles)| Link {
                who: thread.who(),
                wait: *wait,
                stack: stacks.named(names),
            };
            let mut who = share.thread.who();
            who.arguments = key.arguments.clone();
            Part {
                cause: key.cause,
                ns: share.ns,
                who,
                detail,
                device,
                chain: share.chain.iter().map(link).collect(),
                omitted_links: share.omitted_links,
                stack: key.stacks.named(names),
            }
        };
        self.shares.iter().map(part).collect()
    }
}
