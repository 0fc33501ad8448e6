//! Enums whose variants have names in D: a provider's probes, and its facts.

pub trait Named: Copy + PartialEq + 'static {
    const ALL: &[Self];
    /// In the same order.
    const NAMES: &[&str];

    fn named(name: &str) -> Option<Self> {
        Some(Self::ALL[Self::NAMES.iter().position(|it| *it == name)?])
    }
}

/// Declares such an enum, with a line `Variant = "name",` for each variant.
macro_rules! named {
    ($(#[$doc:meta])* pub enum $ty:ident { $($(#[$note:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum $ty { $($(#[$note])* $variant),* }

        impl $crate::providers::Named for $ty {
            const ALL: &[Self] = &[$(Self::$variant),*];
            const NAMES: &[&str] = &[$($name),*];
        }
    };
}
