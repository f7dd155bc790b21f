//! The risk of a working set, from copies of its columns. It keeps the scores, so a step reads only the columns that move.

use faer::Mat;

use super::risk::{Direction, MATRIX_GAIN, Risk};
use super::row_terms::{Curvature, Scored};
use crate::Result;
use crate::kernel::single::{Line, round_into};
use crate::linalg::add_gram;
use crate::loss::{Kind, Smoothing, Terms};
use crate::objective::{Objective, Point};
use crate::query::held::{ByRows, Column, Held, add_all, dots};
use crate::query::weigh;
use crate::simd::{dispatch, fold, inlined, sum};

/// The columns of a block of the Hessian that are found together hold about this many values.
const BLOCK_VALUES: usize = 1 << 17;
const LEAST_BLOCK_COLUMNS: usize = 12;
/// A sparse column gains nothing from many vectors at once, which push each other out of the cache.
const SPARSE_BLOCK_GAIN: f64 = 0.3;
/// A step is broad if it moves one in this many of the working set's columns.
const BROAD: usize = 3;
/// A row on a flat or straight piece of its loss gets this share of the mean curvature, so that steps stay finite.
const LEAST_CURVATURE: f64 = 1e-6;

/// An image is the moves of the scores and, with several outputs, then their mean under each row's probabilities.
pub struct OnRows<'a> {
    objective: Objective<'a>,
    pub held: Held<'a>,
    columns: Vec<usize>,
    at: Scored,
    tried: Scored,
    losses: Vec<f64>,
    /// Times the weights.
    slopes: Vec<f64>,
    curvature: Curvature,
    frozen: Curvature,
    /// With several outputs, the weighted p·(1 − p).
    own_curvature: Vec<f64>,
    slope_squares: f64,
    scratch: (Vec<f64>, Vec<Line>),
    dense_columns: usize,
    /// A sparse working set by rows, once a product has wanted it.
    by_rows: Option<Option<ByRows>>,
    /// Whether every row always has the same weighted curvature.
    is_uniform: bool,
    /// The work of reading all of X.
    pass_work: f64,
}

impl<'a> OnRows<'a> {
    pub fn new(objective: &Objective<'a>) -> Result<Self> {
        let Objective { loss, layout, watch, .. } = *objective;
        let (source, shape) = (objective.dataset.source().expect("the plan has checked it"), objective.shape());
        let held = Held::new(source, loss, layout.outputs, objective.shift(), watch)?;
        let zeros = held.offset.iter().map(|_| 0.0).collect::<Vec<_>>();
        let at = Scored { scores: zeros.clone(), risk: 0.0, slopes: zeros.clone(), curvatures: zeros };
        Ok(Self {
            objective: *objective,
            columns: Vec::new(),
            tried: at.clone(),
            at,
            losses: vec![0.0; held.rows()],
            slopes: Vec::new(),
            curvature: Curvature::default(),
            frozen: Curvature::default(),
            own_curvature: Vec::new(),
            slope_squares: 0.0,
            scratch: Default::default(),
            dense_columns: shape.dense_columns,
            by_rows: None,
            is_uniform: objective.kind() == Kind::Quadratic
                && held.weights.iter().all(|weight| *weight == held.weights[0]),
            pass_work: Column::work_of(&shape) * layout.outputs as f64,
            held,
        })
    }

    /// The slope of each row's loss at the point, times its weight.
    pub fn weighted_slopes(&self) -> &[f64] {
        &self.slopes
    }

    fn outputs(&self) -> usize {
        self.objective.layout.outputs
    }

    /// A place's column, and where its output's run of rows lies.
    #[inline]
    fn locate(&self, place: usize) -> (&Column, std::ops::Range<usize>) {
        let (at, rows) = (self.objective.layout.column_of(place), self.held.rows());
        let output = place - at * self.outputs();
        (self.held.column(self.columns[at]), output * rows..(output + 1) * rows)
    }

    /// For each output, where its places stand in the list, and their columns. It counts one read of them.
    fn by_output(&self, places: &[usize]) -> Result<Vec<(Vec<usize>, Vec<&Column>)>> {
        if self.outputs() == 1 {
            let columns: Vec<&Column> = self.columns_at(places).map(|j| self.held.column(j)).collect();
            self.count_reads(columns.iter().map(|column| column.work()).sum::<usize>() as f64)?;
            return Ok(vec![((0..places.len()).collect(), columns)]);
        }
        let mut lists = Vec::new();
        lists.resize_with(self.outputs(), || (Vec::new(), Vec::new()));
        let mut work = 0;
        for (at, place) in places.iter().enumerate() {
            let column = self.objective.layout.column_of(*place);
            let (list, column) = (&mut lists[place - column * self.outputs()], self.held.column(self.columns[column]));
            list.0.push(at);
            list.1.push(column);
            work += column.work();
        }
        self.count_reads(work as f64)?;
        Ok(lists)
    }

    /// Each place's product with its output's run of each vector: one run of products a place.
    fn pull_back(&self, places: &[usize], vectors: &[&[f64]]) -> Result<Vec<f64>> {
        let (rows, count) = (self.held.rows(), vectors.len());
        let mut all = vec![0.0; places.len() * count];
        for (output, (ats, columns)) in self.by_output(places)?.into_iter().enumerate() {
            let runs: Vec<&[f64]> = vectors.iter().map(|vector| &vector[output * rows..][..rows]).collect();
            let products = dots(&columns, &runs, self.objective.watch)?;
            if self.outputs() == 1 {
                return Ok(products);
            }
            for (at, products) in ats.into_iter().zip(products.chunks_exact(count)) {
                all[at * count..][..count].copy_from_slice(products);
            }
        }
        Ok(all)
    }

    fn add_moves(&self, places: &[usize], step: &[f64], moves: &mut [f64]) -> Result<()> {
        let mut moving: (Vec<usize>, Vec<f64>) = (Vec::with_capacity(step.len()), Vec::with_capacity(step.len()));
        moving.extend(places.iter().copied().zip(step.iter().copied()).filter(|(_, step)| *step != 0.0));
        let (places, step) = moving;
        for ((ats, columns), moves) in self.by_output(&places)?.into_iter().zip(moves.chunks_mut(self.held.rows())) {
            add_all(&columns, &ats.iter().map(|at| step[*at]).collect::<Vec<_>>(), moves, self.objective.watch)?;
        }
        Ok(())
    }

    fn evaluate_tried(&mut self) -> Result<f64> {
        let Scored { scores, risk, slopes, curvatures } = &mut self.tried;
        let terms = Terms { value: &mut self.losses, slope: slopes, curvature: curvatures };
        self.objective.loss.evaluate(&self.held.y, scores, Smoothing::default(), terms)?;
        weigh(&mut self.losses, &self.held.weights);
        *risk = sum(&self.losses);
        Ok(*risk)
    }

    /// Whether these places can be read in single precision.
    fn can_round(&self, places: &[usize]) -> bool {
        self.outputs() == 1 && places.iter().all(|place| self.columns[*place] < self.dense_columns)
    }

    fn columns_at<'p>(&'p self, places: &'p [usize]) -> impl Iterator<Item = usize> + 'p {
        places.iter().map(|place| self.columns[*place])
    }

    fn zero_image(&self) -> Vec<f64> {
        vec![0.0; self.held.rows() * (self.outputs() + usize::from(self.outputs() > 1))]
    }

    fn add_under(&self, curvature: &Curvature, place: usize, length: f64, image: &mut [f64]) {
        let (column, run) = self.locate(place);
        column.add_to(length, &mut image[run.clone()]);
        if self.outputs() > 1 {
            column.add_weighted_to(length, &curvature.probabilities[run], &mut image[curvature.weighted.len()..]);
        }
    }
}

impl Risk for OnRows<'_> {
    fn select(&mut self, columns: &[usize]) -> Result<()> {
        let passes = self.held.fetch(columns, self.objective.watch)?;
        (self.columns, self.by_rows) = (columns.to_vec(), None);
        self.objective.meter.charge(passes, passes * self.objective.pass_work())
    }

    fn move_to(&mut self, params: &[f64]) -> Result<()> {
        let mut scores = self.held.offset.clone();
        self.add_moves(&(0..params.len()).collect::<Vec<_>>(), params, &mut scores)?;
        self.tried.scores = scores;
        self.evaluate_tried()?;
        self.accept();
        Ok(())
    }

    fn summary(&self) -> Point {
        let curvatures = if self.outputs() > 1 { &self.own_curvature } else { &self.curvature.weighted };
        Point {
            value: self.at.risk,
            risk: self.at.risk,
            slope_squares: self.slope_squares,
            curvature: sum(curvatures) / self.outputs() as f64,
            weight: self.held.total_weight,
            ..Point::default()
        }
    }

    fn gradient(&self, places: &[usize]) -> Result<Vec<f64>> {
        self.pull_back(places, &[&self.slopes])
    }

    fn try_step(&mut self, _step: &[f64], image: &[f64], length: f64) -> Result<f64> {
        let moved = self.tried.scores.iter_mut().zip(&self.at.scores).zip(image);
        dispatch!(|_| moved.for_each(|((to, from), step)| *to = from + length * step));
        self.evaluate_tried()
    }

    fn accept(&mut self) {
        std::mem::swap(&mut self.at, &mut self.tried);
        let (weights, Curvature { weighted, probabilities }) = (&self.held.weights, &mut self.curvature);
        self.slopes.clone_from(&self.at.slopes);
        weighted.clone_from(&self.at.curvatures);
        dispatch!(|simd| {
            weigh(&mut self.slopes, weights);
            weigh(weighted, weights);
            // A row of no weight may have an infinite slope.
            let square =
                inlined!(|[weighted, slope]: [crate::simd::V<_>; 2]| [weighted.eq(0.0).select(0.0, weighted * slope)]);
            self.slope_squares = fold(simd, [&self.slopes, &self.at.slopes], square)[0];
        });
        if self.objective.layout.outputs > 1 {
            probabilities.clone_from(&self.at.curvatures);
            self.own_curvature =
                weighted.iter().zip(&*probabilities).map(|(weighted, p)| weighted * (1.0 - p)).collect();
        } else if self.objective.kind().is_piecewise() {
            let mean = Point {
                risk: self.at.risk,
                slope_squares: self.slope_squares,
                curvature: sum(weighted),
                ..Point::default()
            };
            let least = LEAST_CURVATURE * mean.typical_curvature();
            weighted.iter_mut().zip(weights).for_each(|(curvature, weight)| *curvature = curvature.max(least * weight));
        }
    }

    fn image(&self, places: &[usize], step: &[f64]) -> Result<Vec<f64>> {
        let (mut image, rows) = (self.zero_image(), self.held.rows());
        let (moves, mean) = image.split_at_mut(rows * self.outputs());
        self.add_moves(places, step, moves)?;
        dispatch!(|_| for (moves, p) in moves.chunks(rows).zip(self.curvature.probabilities.chunks(rows)) {
            mean.iter_mut().zip(moves).zip(p).for_each(|((mean, step), p)| *mean += p * step);
        });
        Ok(image)
    }

    fn add_to_image(&self, place: usize, length: f64, image: &mut [f64]) {
        self.add_under(&self.curvature, place, length, image);
    }

    fn product(&self, image: &[f64], places: &[usize]) -> Result<Vec<f64>> {
        self.pull_back(places, &[&self.curvature.apply(image)])
    }

    fn image_and_product(&mut self, places: &[usize], step: &[f64]) -> Result<(Vec<f64>, Vec<f64>)> {
        // The whole set is read, which pays only if the step moves a good part of it.
        let (watch, is_broad) =
            (self.objective.watch, self.outputs() == 1 && BROAD * places.len() > self.columns.len());
        if is_broad && self.by_rows.is_none() {
            let columns: Vec<&Column> =
                self.columns[..self.columns.len() - 1].iter().map(|j| self.held.column(*j)).collect();
            self.by_rows = Some(ByRows::new(&columns, self.held.rows(), watch)?);
        }
        let Some(Some(by_rows)) = self.by_rows.as_ref().filter(|_| is_broad) else {
            let image = self.image(places, step)?;
            return self.product(&image, places).map(|product| (image, product));
        };
        self.count_reads(self.work(places).0)?;
        let mut whole = vec![0.0; self.columns.len()];
        places.iter().zip(step).for_each(|(place, length)| whole[*place] = *length);
        let (image, product) = by_rows.product(&whole, &self.curvature.weighted, watch)?;
        Ok((image, places.iter().map(|place| product[*place]).collect()))
    }

    fn product_entry(&self, image: &[f64], place: usize) -> f64 {
        let (column, run) = self.locate(place);
        let (curvature, mean) = (&self.curvature.weighted[run.clone()], &image[self.curvature.weighted.len()..]);
        column.weighted_dot(curvature, &image[run])
            - if mean.is_empty() { 0.0 } else { column.weighted_dot(curvature, mean) }
    }

    fn add_to_rough_image(&self, [places, next]: [&[usize]; 2], step: &[f64], image: &mut [f64]) {
        if !self.can_round(places) {
            return places.iter().zip(step).for_each(|(place, length)| self.add_to_image(*place, *length, image));
        }
        let next = if self.can_round(next) { next } else { &[] };
        self.held.add_roughly([self.columns_at(places), self.columns_at(next)], step, image);
    }

    fn add_rough_product(&mut self, image: &[f64], places: &[usize], out: &mut [f64]) {
        if !self.can_round(places) {
            return out.iter_mut().zip(places).for_each(|(out, place)| *out += self.product_entry(image, *place));
        }
        let (mut changes, mut lines) = std::mem::take(&mut self.scratch);
        // The size of a weighted slope keeps their changes within the range of single precision.
        let (size, curvature) =
            (self.slope_squares.sqrt().max(f64::MIN_POSITIVE.sqrt()) / image.len() as f64, &self.curvature.weighted);
        if self.is_uniform {
            round_into(image, curvature[0] / size, &mut lines);
        } else {
            changes.resize(image.len(), 0.0);
            dispatch!(|_| changes.iter_mut().zip(image).zip(curvature).for_each(|((out, step), h)| *out = step * h));
            round_into(&changes, 1.0 / size, &mut lines);
        }
        self.held.add_rough_dots(self.columns_at(places), size, &lines, out);
        self.scratch = (changes, lines);
    }

    fn count_reads(&self, work: f64) -> Result<()> {
        // A pass reads each column twice: for the scores, and for the gradient.
        self.objective.meter.charge(0.5 * work / self.pass_work, work)?;
        self.objective.watch.check()
    }

    fn hessian_along(&self, directions: &[Direction]) -> Result<Mat<f64>> {
        crate::afford((self.slopes.len() + directions.len()) * directions.len())?;
        // The curvature of K classes is the variance of the moves under their probabilities.
        let roots = Curvature {
            weighted: self.curvature.weighted.iter().map(|h| h.sqrt()).collect(),
            probabilities: Vec::new(),
        };
        let mut root = Vec::with_capacity(self.slopes.len() * directions.len());
        for (a, (places, moves)) in directions.iter().enumerate() {
            self.objective.watch.check()?;
            let (mut image, next) = (self.zero_image(), directions.get(a + 1).map_or(&[][..], |next| &next.0));
            self.add_to_rough_image([places, next], moves, &mut image);
            root.append(&mut roots.apply(&image));
        }
        let root = faer::MatRef::from_column_major_slice(&root, self.slopes.len(), directions.len());
        let mut hessian = Mat::zeros(directions.len(), directions.len());
        add_gram(hessian.as_mut(), 1.0, root, self.objective.watch)?;
        Ok(hessian)
    }

    fn work_along(&self, count: usize) -> f64 {
        (self.slopes.len() * count) as f64 * (4.0 + count as f64 / (2.0 * MATRIX_GAIN))
    }

    fn diagonal(&self, place: usize) -> f64 {
        let (column, run) = self.locate(place);
        column.weighted_square(if self.outputs() > 1 { &self.own_curvature[run] } else { &self.curvature.weighted })
    }

    fn freeze(&mut self) {
        self.frozen.clone_from(&self.curvature);
    }

    fn block(&self, places: &[usize], first_new: usize) -> Result<Mat<f64>> {
        let mut block = Mat::zeros(places.len(), places.len() - first_new);
        let together = (BLOCK_VALUES / self.slopes.len()).clamp(LEAST_BLOCK_COLUMNS, 8 * LEAST_BLOCK_COLUMNS);
        for first in (first_new..places.len()).step_by(together) {
            let change_by = |place: &usize| {
                let mut image = self.zero_image();
                self.add_under(&self.frozen, *place, 1.0, &mut image);
                self.frozen.apply(&image)
            };
            let changes: Vec<Vec<f64>> = places[first..].iter().take(together).map(change_by).collect();
            let rows: Vec<usize> = (0..first_new).chain(first..places.len()).collect();
            let needed: Vec<usize> = rows.iter().map(|row| places[*row]).collect();
            let products = self.pull_back(&needed, &changes.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
            for b in 0..changes.len() {
                let column = block.col_as_slice_mut(first - first_new + b);
                rows.iter().enumerate().for_each(|(a, row)| column[*row] = products[a * changes.len() + b]);
            }
        }
        Ok(block)
    }

    fn work(&self, places: &[usize]) -> (f64, f64) {
        let (mut product, mut block) = (0.0, 0.0);
        for (column, _) in places.iter().map(|place| self.locate(*place)) {
            product += 2.0 * column.work() as f64;
            block +=
                column.work() as f64 / if let Column::Dense(..) = column { MATRIX_GAIN } else { SPARSE_BLOCK_GAIN };
        }
        let of_rows = 4.0 * self.slopes.len() as f64;
        (product + of_rows, places.len() as f64 * (0.5 * block + of_rows))
    }
}
