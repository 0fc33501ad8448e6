//! What is known of one wait, in scratch memory. A firing describes the thread there, and the rest is
//! filled in when a clause first asks.

use super::WaitFact;
use super::notes::Notes;
use crate::build::Builder;
use crate::ir::Operand;
use crate::providers::Named;
use crate::read::access::Pointer;

#[derive(Clone, Copy)]
pub enum Known {
    Task,
    Registers,
    Notes,
    /// How it sleeps; 0 if that is not known.
    State,
    /// A [`Stage`].
    Stage,
    /// How long it has been runnable.
    Length,
    IsFilled,
    /// A [`super::cause::Call`].
    Call,
    /// The address of the `struct file` that its system call or its fault is on, or 0.
    OpenFile,
}

#[derive(Clone, Copy)]
pub enum Stage {
    Asleep,
    /// The thread may be yet to leave its CPU.
    Waking,
    Woken,
    Runnable,
}

const FACTS: u32 = 8 * (Known::OpenFile as u32 + 1);
const SIZE: u32 = FACTS + 8 * WaitFact::ALL.len() as u32;

#[derive(Clone, Copy)]
pub struct Sleep(Operand);

impl Sleep {
    pub fn new(b: &Builder, task: Pointer, registers: Operand, given: [Operand; 3]) -> Self {
        let [stage, state, length] = given;
        let sleep = Self(b.scratch(SIZE));
        sleep.note(b, Known::Notes, Notes::to_read(b, task).0);
        sleep.note(b, Known::Task, b.address(task));
        sleep.note(b, Known::Registers, registers);
        sleep.note(b, Known::Stage, stage);
        sleep.note(b, Known::State, state);
        sleep.note(b, Known::Length, length);
        sleep.note(b, Known::IsFilled, 0);
        sleep
    }

    pub fn routine(self, b: &Builder, name: &str, body: impl FnOnce(Self) -> Operand) -> Operand {
        b.routine(name, [self.0], |[at]| body(Self(b.scratch_at(at, SIZE))))
    }

    pub fn known(self, b: &Builder, what: Known) -> Operand {
        b.load_word(self.0, 8 * what as u32)
    }

    pub fn note(self, b: &Builder, what: Known, value: impl Into<Operand>) {
        b.store_word(self.0, 8 * what as u32, value);
    }

    pub fn fact(self, b: &Builder, fact: WaitFact) -> Operand {
        b.load_word(self.0, FACTS + 8 * fact as u32)
    }

    pub fn set_fact(self, b: &Builder, fact: WaitFact, value: impl Into<Operand>) {
        b.store_word(self.0, FACTS + 8 * fact as u32, value);
    }

    pub fn task(self, b: &Builder) -> Pointer {
        b.pointer(self.known(b, Known::Task), "task_struct")
    }

    pub fn registers(self, b: &Builder) -> Pointer {
        b.pointer(self.known(b, Known::Registers), "pt_regs")
    }

    pub fn notes(self, b: &Builder) -> Notes {
        Notes(self.known(b, Known::Notes))
    }

    pub fn state(self, b: &Builder) -> Operand {
        self.known(b, Known::State)
    }
}
