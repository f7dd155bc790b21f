//! Rows under a model that is not linear.
//!
//! Near some parameters, such a model is the linear one whose columns are its Jacobian and whose offsets are its
//! scores. So every matrix that a pass gives for a linear model, it gives for any other in its Gauss-Newton form.

use std::cell::Cell;
use std::ops::Deref;

use super::{Dataset, HeldSample, Partial, Partitions, Query, Request, pass};
use crate::data::{Batch, Rows, Scratch, Shape, Source, check_finite, room};
use crate::kernel::{Block, Dense, Stream};
use crate::loss::Loss;
use crate::model::{At, Layout, Nonlinear, Tape};
use crate::simd::sum;
use crate::{BadValue, Error, Result, Watch};

/// The most entries of the Jacobian in one block.
const BLOCK_VALUES: usize = 1 << 21;

thread_local!(static TAPE: Cell<Option<Box<Tape>>> = const { Cell::new(None) });

/// A data set that puts a model into each query. Its columns are those of the model's Jacobian.
#[derive(Clone, Copy)]
pub struct Modelled<'a> {
    pub rows: &'a dyn Dataset,
    pub model: &'a dyn Nonlinear,
    /// In a study, it varies the model's random start.
    pub replicate: u32,
}

impl<'a> Modelled<'a> {
    pub fn new(rows: &'a dyn Dataset, model: &'a dyn Nonlinear) -> Self {
        Self { rows, model, replicate: 0 }
    }

    /// That of a linear model of the same rows, with the same outputs.
    pub fn input_layout(&self) -> Layout {
        Layout { columns: self.rows.shape().columns, outputs: self.model.outputs() }
    }
}

impl Dataset for Modelled<'_> {
    fn shape(&self) -> Shape {
        self.model.shape(self.rows.shape())
    }

    fn epsilon(&self, _column: usize) -> f64 {
        self.shape().epsilon
    }

    fn answer(&self, loss: &dyn Loss, query: &Query, watch: &Watch) -> Result<Partial> {
        if query.params.len() != self.model.size() {
            return Err(Error::Input("this needs a model that is linear in its coefficients".into()));
        }
        self.rows.answer(loss, &Query { model: Some(self.model), outputs: self.model.outputs(), ..*query }, watch)
    }

    fn source(&self) -> Option<&dyn Source> {
        self.rows.source()
    }

    fn partitions(&self, outputs: usize, seed: Option<u64>) -> Result<Partitions<'_>> {
        self.rows.partitions(outputs, seed)
    }

    fn held_sample(&self) -> Option<&HeldSample> {
        self.rows.held_sample()
    }

    fn modelled(&self) -> Option<&Modelled<'_>> {
        Some(self)
    }
}

/// The rows with a model's scores added to their offsets, and with its Jacobian or nothing as their columns.
/// A value of either that is not finite is an error.
pub struct Linearised<S, M> {
    pub source: S,
    pub model: M,
    pub params: Vec<f64>,
    pub shift: Vec<f64>,
    pub has_jacobian: bool,
}

/// Fails with the first value that is not finite. Those in a row of no weight cannot matter, and become zero.
fn check(argument: &'static str, rows: &Rows, batch: &Batch, runs: &mut [f64]) -> Result<()> {
    if sum(runs).is_finite() {
        return Ok(());
    }
    check_finite(&batch.x, rows)?;
    let count = rows.count();
    for (i, k) in (0..count).flat_map(|i| (0..runs.len() / count).map(move |k| (i, k))).collect::<Vec<_>>() {
        let (column, value) = ((runs.len() > count).then_some(k), &mut runs[k * count + i]);
        if batch.weight.get(i) == Some(&0.0) {
            *value = 0.0;
        } else if !value.is_finite() {
            let rule = "it must be finite at these coefficients".into();
            return Err(Error::Value(BadValue { argument, row: rows.at(i), column, value: *value, rule }));
        }
    }
    Ok(())
}

impl<S, M> Source for Linearised<S, M>
where
    S: Deref<Target: Source> + Send + Sync,
    M: Deref<Target = dyn Nonlinear> + Send + Sync,
{
    fn shape(&self) -> Shape {
        let shape = self.model.shape(self.source.shape());
        if !self.has_jacobian {
            return Shape { columns: 0, dense_columns: 0, ..shape };
        }
        let most_rows = if shape.picks { (BLOCK_VALUES / shape.columns).max(8) } else { usize::MAX };
        Shape { entries: shape.columns, block_rows: shape.block_rows.min(most_rows), ..shape }
    }

    fn batch<'s>(&'s self, rows: &Rows, scratch: &'s mut Scratch) -> Result<Batch<'s>> {
        let batch = self.source.batch(rows, scratch.inner.get_or_insert_default())?;
        let (count, at) = (rows.count(), At { params: &self.params, shift: &self.shift });
        let (mut tape, z) = (TAPE.take().unwrap_or_default(), room(&mut scratch.offset, count * self.model.outputs()));
        self.model.scores(&Batch { offset: &[], ..batch }, at, Stream::ScoresOnly, &mut tape, z)?;
        check("the model's function", rows, &batch, z)?;
        z.iter_mut().zip(batch.offset).for_each(|(z, offset)| *z += offset);
        let mut x = Block::empty(count);
        if self.has_jacobian {
            let columns = self.model.size() - 1;
            let jacobian = room(&mut scratch.x.values, count * columns);
            self.model.jacobian(&batch, at, &mut tape, jacobian)?;
            check("the model's Jacobian", rows, &batch, jacobian)?;
            x = Dense::by_columns(jacobian, count, columns).into();
        }
        TAPE.set(Some(tape));
        Ok(Batch { x, offset: z, ..batch })
    }

    fn prefetch(&self, rows: &[usize]) {
        self.source.prefetch(rows);
    }
}

/// Answers a query that the model's own products cannot. `None` leaves it to them.
pub(super) fn by_linearising(
    source: &dyn Source,
    loss: &dyn Loss,
    query: &Query,
    watch: &Watch,
) -> Result<Option<Partial>> {
    let Some(model) = query.model else { return Ok(None) };
    let params = match query.request {
        Request::Value | Request::Gradient | Request::Product(_) => return Ok(None),
        Request::Risk { .. } | Request::Residuals(_) => query.params.to_vec(),
        _ if query.outputs > 1 => {
            return Err(Error::Input("a network with several scores a row has no matrix of curvatures".into()));
        }
        Request::Hessian { .. } | Request::HessianRoot(_) | Request::WeightedMoments(_) | Request::OuterProducts(_) => {
            query.params.to_vec()
        }
        // These ask about the columns, and come with no parameters.
        Request::Moments | Request::Gram(_) | Request::GramRoot(_) if model.is_identified() => model.start(&mut || 0.0),
        _ => return Err(Error::Input("this needs a model that is linear in its coefficients".into())),
    };
    let has_jacobian = !matches!(query.request, Request::Risk { .. } | Request::Residuals(_));
    let linear = Linearised { source, model, params, shift: query.shift.to_vec(), has_jacobian };
    let no_step = vec![0.0; if has_jacobian { model.size() } else { query.outputs }];
    pass::run(&linear, loss, &Query { model: None, params: &no_step, shift: &[], ..*query }, watch).map(Some)
}
