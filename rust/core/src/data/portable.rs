//! For `#[serde(with)]` on an optional matrix.

use faer::Mat;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub fn serialize<S: Serializer>(matrix: &Option<Mat<f64>>, serializer: S) -> Result<S::Ok, S::Error> {
    let columns = |matrix| (0..Mat::ncols(matrix)).map(|j| matrix.col_as_slice(j)).collect::<Vec<_>>();
    matrix.as_ref().map(|matrix| (matrix.nrows(), columns(matrix))).serialize(serializer)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Mat<f64>>, D::Error> {
    let Some((rows, columns)) = Option::<(usize, Vec<Vec<f64>>)>::deserialize(deserializer)? else {
        return Ok(None);
    };
    if columns.iter().any(|column| column.len() != rows) {
        return Err(D::Error::custom("a ragged matrix"));
    }
    Ok(Some(Mat::from_fn(rows, columns.len(), |i, j| columns[j][i])))
}
