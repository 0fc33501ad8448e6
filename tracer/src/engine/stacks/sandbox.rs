//! A child process that looks up names.
//!
//! Debug information is a large format, and a hostile file can make its reader recurse, loop,
//! allocate without end, or fault by shrinking under a mapping. Then only the child is lost: the
//! file's frames keep their addresses, and another child serves the other files.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitOptions, kill_process, setpgid, setrlimit, waitpid,
};
use tracer_common::stack::MAX_FRAMES;

use super::images::Image;
use super::namer::{Answer, Namer, Place};
use crate::sys::{confine, process};

/// For all the questions about one file.
const MAX_TIME: Duration = Duration::from_secs(30);
/// A question answered within this time is not counted against its file.
const PROMPT: Duration = Duration::from_millis(20);
/// Beyond what the child inherits.
const MAX_MEMORY: u64 = 2 << 30;
const MAX_ANSWER: u64 = 64 << 20;

/// The image, how many offsets there are, and the offsets.
type Question = [[u8; 8]; 2 + MAX_FRAMES as usize];

#[derive(Default)]
pub struct Sandbox {
    child: Option<Child>,
    spent: HashMap<u32, Duration>,
}

struct Child {
    pid: Pid,
    socket: BufReader<UnixStream>,
    /// The images whose files it has.
    has: HashSet<u32>,
}

impl Sandbox {
    /// What is at each offset of the file, or nothing at all.
    pub fn look_up(&mut self, image: &Image, file: &File, offsets: &[u64]) -> Vec<Place> {
        let spent = self.spent.entry(image.number).or_default();
        while *spent < MAX_TIME {
            let Ok(mut child) = self.child.take().map_or_else(Child::start, Ok) else {
                image.warn("no process could be started to read it");
                return Vec::new();
            };
            let is_alone = child.has.iter().all(|&other| other == image.number);
            let started = Instant::now();
            let answer = child.ask(image.number, file, offsets, MAX_TIME - *spent);
            *spent += started.elapsed().saturating_sub(PROMPT);
            match answer {
                Ok(Answer { places, complaint }) => {
                    complaint.into_iter().for_each(|why| image.warn(why));
                    self.child = Some(child);
                    return places;
                }
                Err(_) if is_alone => *spent = MAX_TIME,
                // The other files may have used up its memory.
                Err(_) => {}
            }
        }
        image.warn("its symbols are corrupt, or take too much time or memory");
        Vec::new()
    }
}

impl Child {
    fn start() -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        // Our other threads may hold locks, but the child takes only the allocator's, which the
        // C library hands over in good order.
        let pid = process::fork(|| {
            restrict(&theirs);
            // A panic must not unwind into our caller.
            let _ = std::panic::catch_unwind(|| serve(&theirs));
            0
        })?;
        Ok(Self {
            pid,
            socket: BufReader::new(ours),
            has: HashSet::new(),
        })
    }

    fn ask(&mut self, image: u32, file: &File, at: &[u64], time: Duration) -> io::Result<Answer> {
        let mut question: Question = [[0; _]; _];
        let words = [image.into(), at.len() as u64].into_iter();
        for (bytes, word) in question.iter_mut().zip(words.chain(at.iter().copied())) {
            *bytes = word.to_ne_bytes();
        }
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, files) = (SendAncillaryBuffer::new(&mut space), [file.as_fd()]);
        if self.has.insert(image) {
            control.push(SendAncillaryMessage::ScmRights(&files));
        }
        let (socket, bytes) = (self.socket.get_ref(), IoSlice::new(question.as_flattened()));
        socket.set_read_timeout(Some(time))?;
        sendmsg(socket, &[bytes], &mut control, SendFlags::NOSIGNAL)?;
        let mut line = Vec::new();
        (self.socket.by_ref().take(MAX_ANSWER)).read_until(b'\n', &mut line)?;
        Ok(serde_json::from_slice(&line)?)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = kill_process(self.pid, Signal::KILL);
        // A child that is stuck in a file system must not keep us here.
        let _ = waitpid(Some(self.pid), WaitOptions::NOHANG);
    }
}

/// The child holds no probe, writes no message and no core, and does not hear Ctrl-C.
fn restrict(socket: &UnixStream) {
    confine::close_all_but(socket.as_fd());
    let _ = setpgid(None, None);
    let _ = rustix::thread::set_thread_groups(&[]);
    let pages = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let data = pages
        .split(' ')
        .nth(5)
        .and_then(|it| it.parse::<u64>().ok());
    let inherited = data.unwrap_or(0) * rustix::param::page_size() as u64;
    for (resource, limit) in [
        (Resource::Data, inherited + MAX_MEMORY),
        (Resource::Core, 0),
        // It exits when the socket closes, unless it is looping.
        (Resource::Cpu, 4 * MAX_TIME.as_secs()),
    ] {
        let (current, maximum) = (Some(limit), Some(limit));
        let _ = setrlimit(resource, Rlimit { current, maximum });
    }
}

fn serve(mut socket: &UnixStream) -> io::Result<()> {
    let mut namer = Namer::new();
    loop {
        let mut question: Question = [[0; _]; _];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let bytes = IoSliceMut::new(question.as_flattened_mut());
        let received = recvmsg(socket, &mut [bytes], &mut control, RecvFlags::WAITALL)?;
        if received.bytes < size_of::<Question>() {
            return Ok(());
        }
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next().map(File::from),
            _ => None,
        });
        let [image, count, offsets @ ..] = question.map(u64::from_ne_bytes);
        let answer = namer.answer(image as u32, file, &offsets[..count as usize]);
        let mut line = serde_json::to_vec(&answer)?;
        line.push(b'\n');
        socket.write_all(&line)?;
    }
}
