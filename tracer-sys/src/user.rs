//! The user database, and becoming another user.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;

#[derive(Clone, Debug)]
pub struct User {
    name: CString,
    pub home: OsString,
    uid: libc::uid_t,
    gid: libc::gid_t,
}

impl User {
    /// The user with this name or number.
    pub fn find(name: &str) -> io::Result<Option<Self>> {
        #[cfg(target_feature = "crt-static")]
        use_only_files();
        let mut entry = MaybeUninit::<libc::passwd>::uninit();
        let mut strings = vec![0; 1 << 16];
        let mut found = std::ptr::null_mut();
        let (entry, length, strings) = (entry.as_mut_ptr(), strings.len(), strings.as_mut_ptr());
        let text = CString::new(name)?;
        // SAFETY: each pointer is to a live buffer, of the size that the call expects or is given.
        let error = unsafe {
            match name.parse() {
                Ok(uid) => libc::getpwuid_r(uid, entry, strings, length, &mut found),
                Err(_) => libc::getpwnam_r(text.as_ptr(), entry, strings, length, &mut found),
            }
        };
        if error != 0 {
            return Err(io::Error::from_raw_os_error(error));
        }
        // SAFETY: `found` is null, or the entry, whose strings are terminated and in `strings`.
        Ok(unsafe {
            found.as_ref().map(|entry| Self {
                name: CStr::from_ptr(entry.pw_name).into(),
                home: OsStr::from_bytes(CStr::from_ptr(entry.pw_dir).to_bytes()).into(),
                uid: entry.pw_uid,
                gid: entry.pw_gid,
            })
        })
    }

    pub fn name(&self) -> &OsStr {
        OsStr::from_bytes(self.name.as_bytes())
    }

    /// Gives this process the user's identity and groups, for good.
    pub fn assume(&self) -> io::Result<()> {
        // SAFETY: the name is terminated, and nothing else is passed by address.
        let changed = unsafe {
            libc::initgroups(self.name.as_ptr(), self.gid) == 0
                && libc::setgid(self.gid) == 0
                && libc::setuid(self.uid) == 0
        };
        changed.then_some(()).ok_or_else(io::Error::last_os_error)
    }
}

/// A static program crashes in the modules that `nsswitch.conf` names.
#[cfg(target_feature = "crt-static")]
fn use_only_files() {
    unsafe extern "C" {
        fn __nss_configure_lookup(
            database: *const libc::c_char,
            services: *const libc::c_char,
        ) -> libc::c_int;
    }
    for database in [c"passwd", c"group", c"initgroups"] {
        // SAFETY: both strings are terminated, and last for ever.
        unsafe { __nss_configure_lookup(database.as_ptr(), c"files".as_ptr()) };
    }
}
