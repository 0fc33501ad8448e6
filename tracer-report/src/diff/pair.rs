//! One of something for each side of a comparison.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pair<T> {
    pub before: T,
    pub after: T,
}

impl<T> Pair<T> {
    pub fn as_ref(&self) -> Pair<&T> {
        let Self { before, after } = self;
        Pair { before, after }
    }

    pub fn as_mut(&mut self) -> Pair<&mut T> {
        let Self { before, after } = self;
        Pair { before, after }
    }

    pub fn map<U>(self, mut convert: impl FnMut(T) -> U) -> Pair<U> {
        Pair {
            before: convert(self.before),
            after: convert(self.after),
        }
    }

    pub fn zip<U>(self, other: Pair<U>) -> Pair<(T, U)> {
        Pair {
            before: (self.before, other.before),
            after: (self.after, other.after),
        }
    }

    pub fn each(self) -> impl Iterator<Item = T> {
        [self.before, self.after].into_iter()
    }

    pub fn named(self) -> impl Iterator<Item = (&'static str, T)> {
        ["before", "after"].into_iter().zip(self.each())
    }
}

impl<T> Pair<Option<T>> {
    pub fn both(self) -> Option<Pair<T>> {
        Some(Pair {
            before: self.before?,
            after: self.after?,
        })
    }
}

impl Pair<bool> {
    /// The name of the one side for which it is true.
    pub fn only(self) -> Option<&'static str> {
        let found = self.named().find(|&(_, is_there)| is_there);
        found.filter(|_| self.before != self.after).map(|it| it.0)
    }
}
