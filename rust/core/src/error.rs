use std::fmt;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Input(String),
    #[error("{0}")]
    Value(BadValue),
    /// A bad value in the column of this name.
    #[error("{0} (column {1:?})")]
    Named(BadValue, String),
    /// What is wrong with a whole column of X.
    #[error("column {0} of X {1}")]
    Column(usize, &'static str),
    #[error("cannot allocate {:.1} GB", *.0 as f64 / 1e9)]
    Memory(usize),
    /// The caller asked to stop, or its own code failed. It keeps the reason.
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    pub fn overflow(row: usize) -> Self {
        Self::Input(format!("the score of row {row} overflows: X or the coefficients are too large"))
    }
}

/// The first entry of an argument that cannot be used.
#[derive(Debug)]
pub struct BadValue {
    pub argument: &'static str,
    pub row: usize,
    pub column: Option<usize>,
    pub value: f64,
    pub rule: String,
}

impl fmt::Display for BadValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { argument, row, value, rule, .. } = self;
        let column = self.column.map(|j| format!(", column {j}")).unwrap_or_default();
        let value = if value.is_infinite() { format!("{value}inity") } else { format!("{value:?}") };
        write!(f, "{argument} has {value} at row {row}{column}: {rule}")
    }
}
