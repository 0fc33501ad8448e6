//! The old system calls that scripts name, and the newer ones by which programs now do the same.

use std::cell::LazyCell;
use std::collections::HashSet;

use crate::kernel::arch::Syscalls;
use tracer_common::glob;
use tracer_common::options::Options;
use tracer_common::probe::ProbeName;
use tracer_lang::env::Doubt;

use self::Argument::*;
use self::Test::*;

/// One way in which a newer call does what an old one does.
pub struct Form {
    pub old: &'static str,
    pub new: &'static str,
    pub tests: &'static [Test],
    /// The old call's arguments, from those of the new.
    pub arguments: &'static [Argument],
}

#[derive(Clone, Copy)]
pub enum Argument {
    Is(u32),
    /// This word of the structure that an argument points to.
    Word(u32, u32),
    /// The `timespec` that an argument points to, or -1 for none.
    Milliseconds(u32),
}

#[derive(Clone, Copy)]
pub enum Test {
    /// The argument is `AT_FDCWD`; or is not.
    Here(u32),
    Open(u32),
    /// Under a mask, it has this value.
    Has(Argument, u32, u32),
}

const NOFOLLOW: u32 = 0x100;
const REMOVEDIR: u32 = 0x200;
const EMPTY_PATH: u32 = 0x1000;
/// `O_ACCMODE | O_CREAT | O_EXCL | O_TRUNC | O_APPEND`, and `O_WRONLY | O_CREAT | O_TRUNC`.
const WAYS_TO_OPEN: u32 = 0o3303;
const AS_CREAT: u32 = 0o1101;
const SHARED_MEMORY: u32 = 0x100;
const VFORK: u32 = 0x4000;
const ABSOLUTE_TIME: u32 = 1;

const fn form(
    old: &'static str,
    new: &'static str,
    tests: &'static [Test],
    arguments: &'static [Argument],
) -> Form {
    Form {
        old,
        new,
        tests,
        arguments,
    }
}

const SAME: &[Argument] = &[Is(0), Is(1), Is(2), Is(3), Is(4)];
const AFTER_FOLDER: &[Argument] = &[Is(1), Is(2), Is(3)];
const TWO_PATHS: &[Argument] = &[Is(1), Is(3)];

/// Where a call fits several, the first counts.
#[rustfmt::skip]
const FORMS: &[Form] = &[
    form("open", "openat", &[Here(0)], AFTER_FOLDER),
    form("open", "openat2", &[Here(0)], &[Is(1), Word(2, 0), Word(2, 1)]),
    form("creat", "openat", &[Here(0), Has(Is(2), WAYS_TO_OPEN, AS_CREAT)], &[Is(1), Is(3)]),
    form("stat", "newfstatat", &[Here(0), Has(Is(3), NOFOLLOW, 0)], &[Is(1), Is(2)]),
    form("stat", "statx", &[Here(0), Has(Is(2), NOFOLLOW, 0)], &[Is(1), Is(4)]),
    form("lstat", "newfstatat", &[Here(0), Has(Is(3), NOFOLLOW, NOFOLLOW)], &[Is(1), Is(2)]),
    form("lstat", "statx", &[Here(0), Has(Is(2), NOFOLLOW, NOFOLLOW)], &[Is(1), Is(4)]),
    form("fstat", "newfstatat", &[Open(0), Has(Is(3), EMPTY_PATH, EMPTY_PATH)], &[Is(0), Is(2)]),
    form("fstat", "statx", &[Open(0), Has(Is(2), EMPTY_PATH, EMPTY_PATH)], &[Is(0), Is(4)]),
    form("fork", "clone", &[Has(Is(0), SHARED_MEMORY | VFORK, 0)], &[]),
    form("fork", "clone3", &[Has(Word(0, 0), SHARED_MEMORY | VFORK, 0)], &[]),
    form("vfork", "clone", &[Has(Is(0), VFORK, VFORK)], &[]),
    form("vfork", "clone3", &[Has(Word(0, 0), VFORK, VFORK)], &[]),
    form("exit", "exit_group", &[], SAME),
    form("accept", "accept4", &[], SAME),
    form("access", "faccessat", &[Here(0)], AFTER_FOLDER),
    form("access", "faccessat2", &[Here(0)], AFTER_FOLDER),
    form("chmod", "fchmodat", &[Here(0)], AFTER_FOLDER),
    form("chmod", "fchmodat2", &[Here(0)], AFTER_FOLDER),
    form("chown", "fchownat", &[Here(0), Has(Is(4), NOFOLLOW, 0)], AFTER_FOLDER),
    form("lchown", "fchownat", &[Here(0), Has(Is(4), NOFOLLOW, NOFOLLOW)], AFTER_FOLDER),
    form("link", "linkat", &[Here(0), Here(2)], TWO_PATHS),
    form("rename", "renameat", &[Here(0), Here(2)], TWO_PATHS),
    form("rename", "renameat2", &[Here(0), Here(2)], TWO_PATHS),
    form("symlink", "symlinkat", &[Here(1)], &[Is(0), Is(2)]),
    form("readlink", "readlinkat", &[Here(0)], AFTER_FOLDER),
    form("mkdir", "mkdirat", &[Here(0)], AFTER_FOLDER),
    form("mknod", "mknodat", &[Here(0)], AFTER_FOLDER),
    form("unlink", "unlinkat", &[Here(0), Has(Is(2), REMOVEDIR, 0)], &[Is(1)]),
    form("rmdir", "unlinkat", &[Here(0), Has(Is(2), REMOVEDIR, REMOVEDIR)], &[Is(1)]),
    form("utime", "utimensat", &[Here(0)], AFTER_FOLDER),
    form("utimes", "utimensat", &[Here(0)], AFTER_FOLDER),
    form("getdents", "getdents64", &[], SAME),
    form("dup2", "dup3", &[], SAME),
    form("pipe", "pipe2", &[], SAME),
    form("poll", "ppoll", &[], &[Is(0), Is(1), Milliseconds(2)]),
    form("select", "pselect6", &[], SAME),
    form("epoll_wait", "epoll_pwait", &[], SAME),
    form("nanosleep", "clock_nanosleep", &[Has(Is(1), ABSOLUTE_TIME, 0)], &[Is(2), Is(3)]),
];

/// The calls whose first argument is a folder's descriptor, and whose second is a path.
#[rustfmt::skip]
pub const FROM_FOLDER: &[&str] = &[
    "openat", "openat2", "open_tree", "open_tree_attr", "newfstatat", "fstatat64", "statx", "faccessat",
    "faccessat2", "readlinkat", "unlinkat", "mkdirat", "mknodat", "fchmodat", "fchmodat2", "fchownat",
    "renameat", "renameat2", "linkat", "utimensat", "futimesat", "execveat", "name_to_handle_at",
    "move_mount", "fspick", "mount_setattr", "getxattrat", "setxattrat", "listxattrat", "removexattrat",
];

fn is_for_calls(description: &ProbeName) -> bool {
    glob::matches(&description.provider, "syscall")
}

/// Whether the description spells out this call, in Linux's way or Solaris's.
fn names(description: &ProbeName, call: &str) -> bool {
    let function = description.function.as_str();
    // Solaris's `lwp_exit` ends one thread, as Linux's `exit` does.
    let is_alias = || function != "lwp_exit" && super::aliases(call).contains(&function);
    is_for_calls(description) && (function == call || is_alias())
}

/// Whether it asks for this call, and not just for all.
fn asks_for(description: &ProbeName, call: &str) -> bool {
    let function = &description.function;
    let is_narrow = !function.trim_matches('*').is_empty() && !glob::is_literal(function);
    names(description, call)
        || is_for_calls(description) && is_narrow && glob::matches(function, call)
}

/// The forms whose old call a script names, without singling out the new one too.
pub fn unnamed(descriptions: &[&ProbeName]) -> impl Iterator<Item = &'static Form> {
    FORMS.iter().filter(|form| {
        let singles_out = |it: &&ProbeName| {
            let matches = |call| is_for_calls(it) && glob::matches(&it.function, call);
            names(it, form.new) || (matches(form.new) && !matches(form.old))
        };
        descriptions.iter().any(|it| asks_for(it, form.old))
            && !descriptions.iter().any(singles_out)
    })
}

/// One for each call that is named, and that no 64-bit program here can make. The names of most
/// such calls show that, by their digits.
fn only_narrow(descriptions: &[&ProbeName], syscalls: &Syscalls) -> Vec<Doubt> {
    let is_plain = |it: &ProbeName| {
        let name = it.function.as_str();
        it.provider == "syscall"
            && glob::is_literal(name)
            && !name.ends_with(|it: char| it.is_ascii_digit())
            && FORMS.iter().all(|form| form.old != name)
    };
    let (numbers, mut seen) = (LazyCell::new(|| syscalls.numbers()), HashSet::new());
    let doubt = |(description, it): (usize, &&ProbeName)| {
        let name = &it.function;
        let is_narrow = is_plain(it) && matches!(numbers.get(name.as_str()), Some([None, Some(_)]));
        (is_narrow && seen.insert(name.clone())).then(|| Doubt {
            description,
            message: format!("on this processor, only 32-bit programs can call `{name}`"),
            hint: "`tracer dtruss -- COMMAND` shows which call a program makes for that".into(),
        })
    };
    descriptions.iter().enumerate().filter_map(doubt).collect()
}

/// One for each family of which a script sees only the old call, and for each call that has gone.
pub fn doubts(descriptions: &[&ProbeName], options: &Options, syscalls: &Syscalls) -> Vec<Doubt> {
    let is_missed = |form: &&Form| {
        let sees =
            |it: &&ProbeName| it.provider == "syscall" && glob::matches(&it.function, form.new);
        !options.dtrace && !descriptions.iter().any(sees)
    };
    let missed = Vec::from_iter(unnamed(descriptions).filter(is_missed));
    let of_family = |forms: &[&Form]| {
        let old = forms[0].old;
        let is_whole = forms.len() == FORMS.iter().filter(|it| it.old == old).count();
        let is_own = |it: &&ProbeName| it.provider == "syscall" && asks_for(it, old);
        let description = descriptions.iter().position(is_own).filter(|_| is_whole)?;
        let new = forms[0].new;
        let path = match FROM_FOLDER.contains(&new) && old != "fstat" {
            true => ", whose path is `copyinstr(arg1)`",
            false => "",
        };
        Some(Doubt {
            description,
            message: format!("`{old}` misses the many Linux programs that call `{new}` for this"),
            hint: format!("add `syscall::{new}:`{path}; or with `-x dtrace`, `{old}` means both"),
        })
    };
    let families = missed.chunk_by(|a, b| a.old == b.old);
    families
        .filter_map(of_family)
        // With `-Z`, the script expects some of its calls to be absent.
        .chain(
            only_narrow(descriptions, syscalls)
                .into_iter()
                .filter(|_| !options.zdefs),
        )
        .collect()
}
