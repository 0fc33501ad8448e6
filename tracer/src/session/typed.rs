//! Loads the programs whose arguments the kernel types by BTF.
//!
//! aya loads these only with a parsed copy of all the kernel's types in hand, and making one takes
//! longer than the whole of the rest of a start. So its linker prepares them, and we make the call.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use anyhow::{Context, Result, bail};
use aya::Ebpf;
use aya::maps::Map;
use aya_obj::Object;
use aya_obj::generated::bpf_attach_type;

use crate::sys::program::{self, Refusal};

/// The object file, with its references resolved to the maps that aya has created.
pub struct Linked {
    object: Object,
    btf: Option<OwnedFd>,
}

impl Linked {
    pub fn new(elf: &[u8], ebpf: &Ebpf) -> Result<Self> {
        let mut object = Object::parse(elf)?;
        let features = aya::features().btf().context("the kernel accepts no BTF")?;
        let btf = object.fixup_and_sanitize_btf(features)?;
        let btf = btf
            .map(|btf| program::load_btf(&btf.to_bytes()))
            .transpose()?;

        let definitions = std::mem::take(&mut object.maps);
        let maps = definitions
            .iter()
            .map(|(name, definition)| Ok((name.as_str(), descriptor(ebpf, name)?, definition)))
            .collect::<Result<Vec<_>>>()?;
        let code = object
            .functions
            .keys()
            .map(|&(section, _)| section)
            .collect();
        object.relocate_maps(maps.into_iter(), &code)?;
        object.relocate_calls(&code)?;
        Ok(Self { object, btf })
    }

    /// Loads a program for the tracepoint or iterator whose type has this number.
    pub fn load(
        &self,
        name: &str,
        kind: bpf_attach_type,
        type_id: u32,
    ) -> Result<Result<OwnedFd, Refusal>> {
        let program = self
            .object
            .programs
            .get(name)
            .context("the program is missing")?;
        let function = &self.object.functions[&program.function_key()];
        let btf = self.btf.as_ref().map(AsFd::as_fd);
        Ok(program::load_typed(
            function,
            &program.license,
            btf,
            kind,
            type_id,
        ))
    }
}

fn descriptor(ebpf: &Ebpf, name: &str) -> Result<RawFd> {
    use Map::*;
    match ebpf.map(name) {
        Some(
            Array(map) | ArrayOfMaps(map) | CgroupArray(map) | HashMap(map) | HashOfMaps(map)
            | LpmTrie(map) | LruHashMap(map) | PerCpuArray(map) | PerCpuHashMap(map)
            | ProgramArray(map) | Queue(map) | RingBuf(map) | Stack(map) | StackTraceMap(map)
            | Unsupported(map),
        ) => Ok(map.fd().as_fd().as_raw_fd()),
        _ => bail!("the map `{name}` is of an unexpected kind"),
    }
}
