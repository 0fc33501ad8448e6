//! A child process that looks up names.
//!
//! Debug information is a large format, and a hostile file can make its reader recurse, loop,
//! allocate without end, or fault by shrinking under a mapping. Then only the child is lost: the
//! file's frames keep their addresses, and another child serves the other files.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::process::{Resource, Rlimit, setrlimit};

use super::lookup::{Answer, Files, Lookup, Place};
use super::{Image, ImageFile};

/// The child is this same program, started under this name.
const NAME: &str = "tracer: symbols";
/// For all the questions about one file.
const MAX_TIME: Duration = Duration::from_secs(30);
/// A question answered within this time is not counted against its file.
const PROMPT: Duration = Duration::from_millis(20);
const MAX_MEMORY: u64 = 2 << 30;
const MAX_ANSWER: u64 = 64 << 20;
const MAX_OFFSETS: usize = 127;

/// The image, whether its debug file is trusted, how many offsets there are, and the offsets.
type Question = [[u8; 8]; 3 + MAX_OFFSETS];

#[derive(Default)]
pub struct Sandbox {
    child: Option<Child>,
    spent: HashMap<u32, Duration>,
}

struct Child {
    process: process::Child,
    socket: BufReader<UnixStream>,
    /// The images whose files it has.
    has: HashSet<u32>,
}

impl Sandbox {
    /// What is at each offset of the file, as far as that can be found.
    pub fn look_up(&mut self, image: &Image, file: &ImageFile, offsets: &[u64]) -> Vec<Place> {
        let answers =
            (offsets.chunks(MAX_OFFSETS)).map(|some| self.look_up_some(image, file, some));
        answers.take_while(|it| !it.is_empty()).flatten().collect()
    }

    /// What is at each offset, or nothing at all.
    fn look_up_some(&mut self, image: &Image, file: &ImageFile, offsets: &[u64]) -> Vec<Place> {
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
        // It holds no probe, writes no message, and does not hear Ctrl-C.
        let process = Command::new("/proc/self/exe")
            .arg0(NAME)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self {
            process,
            socket: BufReader::new(ours),
            has: HashSet::new(),
        })
    }

    fn ask(
        &mut self,
        image: u32,
        file: &ImageFile,
        at: &[u64],
        time: Duration,
    ) -> io::Result<Answer> {
        let mut question: Question = [[0; _]; _];
        let is_trusted = file.debug.as_ref().is_some_and(|debug| debug.is_trusted);
        let words = [image.into(), is_trusted.into(), at.len() as u64].into_iter();
        for (bytes, word) in question.iter_mut().zip(words.chain(at.iter().copied())) {
            *bytes = word.to_ne_bytes();
        }
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let debug = file.debug.iter().map(|debug| debug.elf.file.as_fd());
        let files: Vec<_> = [file.file.as_fd()].into_iter().chain(debug).collect();
        let mut control = SendAncillaryBuffer::new(&mut space);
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
        let _ = self.process.kill();
        // A child that is stuck in a file system must not keep us here.
        let _ = self.process.try_wait();
    }
}

/// Call this first in `main`. In the child it answers questions, and never returns.
pub fn serve_if_asked() {
    if std::env::args_os().next().is_none_or(|name| name != NAME) {
        return;
    }
    let _ = rustix::thread::set_name(c"tracer");
    let _ = rustix::thread::set_thread_groups(&[]);
    for (resource, limit) in [
        (Resource::Data, MAX_MEMORY),
        (Resource::Core, 0),
        // It exits when the socket closes, unless it is looping.
        (Resource::Cpu, 4 * MAX_TIME.as_secs()),
    ] {
        let (current, maximum) = (Some(limit), Some(limit));
        let _ = setrlimit(resource, Rlimit { current, maximum });
    }
    let socket = io::stdin().as_fd().try_clone_to_owned();
    let served = socket.and_then(|socket| serve(&socket.into()));
    std::process::exit(served.is_err().into())
}

fn serve(mut socket: &UnixStream) -> io::Result<()> {
    let mut lookup = Lookup::new();
    loop {
        let mut question: Question = [[0; _]; _];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let bytes = IoSliceMut::new(question.as_flattened_mut());
        let received = recvmsg(socket, &mut [bytes], &mut control, RecvFlags::WAITALL)?;
        if received.bytes < size_of::<Question>() {
            return Ok(());
        }
        let [image, is_trusted, count, offsets @ ..] = question.map(u64::from_ne_bytes);
        let files = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => Some(Files {
                own: files.next()?.into(),
                debug: files.next().map(File::from),
                is_trusted: is_trusted != 0,
            }),
            _ => None,
        });
        let answer = lookup.answer(image as u32, files, &offsets[..count as usize]);
        let mut line = serde_json::to_vec(&answer)?;
        line.push(b'\n');
        socket.write_all(&line)?;
    }
}
