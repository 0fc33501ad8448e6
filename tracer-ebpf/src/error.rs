//! Why a program that type-checks cannot be compiled for this kernel.

use tracer_common::manifest::Span;

use crate::backend;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    span: Option<Span>,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            span: None,
        }
    }

    pub(crate) fn at(self, span: Span) -> Self {
        Self {
            span: Some(span),
            ..self
        }
    }

    pub fn span(&self) -> Option<Span> {
        self.span
    }
}

impl From<backend::Error> for Error {
    fn from(error: backend::Error) -> Self {
        Self::new(error.to_string())
    }
}
