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
    #[error("{0}")]
    Diverged(String),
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

/// Fails if this many f64 could not be allocated now. For work whose own allocations would abort the process.
pub fn afford(len: usize) -> Result<()> {
    let mut probe = Vec::<f64>::new();
    probe.try_reserve_exact(len).map_err(|_| Error::Memory(len.saturating_mul(8)))?;
    std::hint::black_box(&probe);
    Ok(())
}

/// `vec![0.0; len]` for sizes that users control, where running out of memory must not abort the process.
pub fn zeros(len: usize) -> Result<Vec<f64>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| Error::Memory(len.saturating_mul(8)))?;
    values.resize(len, 0.0);
    Ok(values)
}
