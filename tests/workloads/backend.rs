//! Asks a thread named `backend` for 20 answers, each of which it sleeps over. Two more threads are
//! there to mislead.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

fn main() {
    let (ask, asked) = mpsc::channel();
    let (reply, replies) = mpsc::channel();
    let (_never, idle) = mpsc::channel::<()>();
    thread::spawn(move || idle.recv());
    thread::spawn(|| {
        loop {
            thread::sleep(Duration::from_millis(3));
        }
    });
    let serve = move || {
        for pause in asked {
            thread::sleep(pause);
            reply.send(()).unwrap();
        }
    };
    let backend = thread::Builder::new().name("backend".into());
    backend.spawn(serve).unwrap();
    for _ in 0..20 {
        ask.send(Duration::from_millis(25)).unwrap();
        replies.recv().unwrap();
    }
}
