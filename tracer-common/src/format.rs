//! A parsed `printf` or `printa` format.

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Format {
    pub pieces: Vec<Piece>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    /// Literal text, with `%%` already reduced to `%`.
    Text(Vec<u8>),
    Conversion(Conversion),
}

/// A width or precision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    Fixed(u32),
    /// `*`: taken from the next argument, ahead of the value.
    Argument,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Conversion {
    /// The conversion letter, such as `b'd'`.
    pub letter: u8,
    /// The size in bytes that a length modifier (`hh`, `h`, `l`, `ll`) asks for.
    pub length: Option<u8>,
    pub width: Option<Count>,
    pub precision: Option<Count>,
    /// `-`
    pub left: bool,
    /// `+`
    pub plus: bool,
    /// A space.
    pub space: bool,
    /// `#`
    pub alternate: bool,
    /// `0`
    pub zero: bool,
    /// `'`
    pub grouped: bool,
    /// `@`: takes an aggregation's value, not a key.
    pub aggregated: bool,
}
