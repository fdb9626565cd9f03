//! k-means. smartcore finds starts on a sample, and the passes over all rows are ours, so that they can be cancelled.

use std::collections::HashSet;

use rayon::prelude::*;
use smartcore::cluster::kmeans::{KMeans, KMeansParameters};
use smartcore::linalg::basic::matrix::DenseMatrix;
use weir_core::{Code, Result};

use super::{Budget, Fitted};
use crate::features::Matrix;
use crate::model::{Body, nearest};

const SAMPLE_ROWS: usize = 5000;
/// A pass that lowers the squared distances by a smaller share is the last.
const TOLERANCE: f64 = 1e-6;

pub(super) struct Settings {
    pub(super) count: usize,
    pub(super) starts: usize,
    pub(super) iterations: usize,
}

/// A cluster without rows keeps its place in `old`.
fn means(rows: &Matrix, clusters: impl Iterator<Item = usize>, old: &[Vec<f64>]) -> Vec<Vec<f64>> {
    let mut sums = vec![(vec![0.0; rows.width], 0.0); old.len()];
    for (row, cluster) in rows.rows().zip(clusters) {
        sums[cluster].0.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
        sums[cluster].1 += 1.0;
    }
    let mean = |((sums, count), old): ((Vec<f64>, f64), &Vec<f64>)| {
        if count > 0.0 { sums.iter().map(|sum| sum / count).collect() } else { old.clone() }
    };
    sums.into_iter().zip(old).map(mean).collect()
}

fn assign(rows: &Matrix, centroids: &[Vec<f64>]) -> (Vec<usize>, f64) {
    let (clusters, distances): (_, Vec<_>) = rows
        .values
        .par_chunks_exact(rows.width)
        .with_min_len(1024)
        .map(|row| nearest(centroids, row))
        .unzip();
    (clusters, distances.iter().sum())
}

pub(super) fn fit(settings: &Settings, rows: &Matrix, seed: u64, budget: &Budget) -> Result<Fitted> {
    // The rows come shuffled. smartcore's tree can't part those that differ only in their last digits.
    let mut seen = HashSet::new();
    let distinct = rows.rows().filter(|row| {
        seen.insert(row.iter().map(|value| (*value as f32 + 0.0).to_bits()).collect::<Vec<_>>())
    });
    let sample = Matrix {
        values: distinct.take(SAMPLE_ROWS.max(2 * settings.count)).flatten().copied().collect(),
        width: rows.width,
    };
    if sample.len() < settings.count {
        return Err(Code::InvalidValue.error(format!(
            "n_clusters is {}, and there are only {} different rows",
            settings.count,
            sample.len()
        )));
    }
    let start = |number: usize| {
        budget.check()?;
        let parameters = KMeansParameters {
            k: settings.count,
            max_iter: settings.iterations.min(30),
            seed: Some(seed.wrapping_add(number as u64)),
        };
        let run = || {
            let matrix = DenseMatrix::new(sample.len(), sample.width, sample.values.clone(), false)?;
            KMeans::<f64, u32, _, Vec<u32>>::fit(&matrix, parameters)?.predict(&matrix)
        };
        let clusters = run().map_err(|error| Code::InvalidValue.error(format!("k-means failed: {error}")))?;
        let first: Vec<_> = sample.rows().take(settings.count).map(Vec::from).collect();
        let centroids = means(&sample, clusters.into_iter().map(|cluster| cluster as usize), &first);
        Ok((assign(rows, &centroids).1, centroids))
    };
    let starts = (0..settings.starts).into_par_iter().map(start).collect::<Result<Vec<_>>>()?;
    let (mut centroids, mut last) =
        (starts.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default().1, f64::INFINITY);
    for _ in 0..settings.iterations {
        budget.check()?;
        let (clusters, distances) = assign(rows, &centroids);
        centroids = means(rows, clusters.into_iter(), &centroids);
        if distances >= std::mem::replace(&mut last, distances) * (1.0 - TOLERANCE) {
            break;
        }
    }
    Ok((Body::Centroids(centroids), Vec::new()))
}
