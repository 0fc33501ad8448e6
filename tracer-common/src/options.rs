//! The settings behind `-x`, `#pragma D option` and `setopt()`.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// The longest string, without its terminator.
    pub strsize: u32,
    /// Bytes in the ring buffer; `None` lets the compiler choose.
    pub bufsize: Option<u64>,
    /// Keys that each aggregation can hold.
    pub aggkeys: u32,
    /// Elements that each associative array can hold.
    pub dynvarkeys: u32,
    /// Bytes that `alloca` and `copyin` can hand out in one firing.
    pub scratchsize: u32,
    pub nspec: u32,
    pub specsize: u64,
    pub stackframes: u32,
    pub ustackframes: u32,
    pub stackindent: u32,
    pub quiet: bool,
    pub flowindent: bool,
    pub destructive: bool,
    /// `-Z`: a description may match nothing.
    pub zdefs: bool,
    pub argref: bool,
    pub defaultargs: bool,
    pub errtags: bool,
    pub rawbytes: bool,
    pub aggsortkey: bool,
    pub aggsortrev: bool,
    pub aggsortkeypos: u32,
    pub aggsortpos: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            strsize: 256,
            bufsize: None,
            aggkeys: 1 << 17,
            dynvarkeys: 1 << 17,
            scratchsize: 4096,
            nspec: 1,
            specsize: 4 << 20,
            stackframes: 127,
            ustackframes: 127,
            stackindent: 14,
            quiet: false,
            flowindent: false,
            destructive: false,
            zdefs: false,
            argref: false,
            defaultargs: false,
            errtags: false,
            rawbytes: false,
            aggsortkey: false,
            aggsortrev: false,
            aggsortkeypos: 0,
            aggsortpos: 0,
        }
    }
}
