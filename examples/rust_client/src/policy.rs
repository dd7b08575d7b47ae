//! Acting on a snapshot with a categorical MLP, as docs/formats.md describes.

use safetensors::SafeTensors;

use crate::Result;

pub struct Policy {
    pub version: u64,
    scaling: Option<(Vec<f32>, Vec<f32>, f32)>, // mean, deviation and clip
    layers: Vec<(Vec<f32>, Vec<f32>)>,          // weights, row by row, and biases
    tanh: bool,
}

impl Policy {
    pub fn parse(file: &[u8]) -> Result<Self> {
        let (_, table) = SafeTensors::read_metadata(file)?;
        let text = table.metadata().as_ref().and_then(|entries| entries.get("thrust_rl"));
        let header: serde_json::Value = serde_json::from_str(text.ok_or("not a snapshot")?)?;
        if header["network"]["type"] != "mlp" || header["distribution"] != "categorical" {
            return Err("this client runs only an MLP with discrete actions".into());
        }
        let tensors = SafeTensors::deserialize(file)?;
        let floats = |name: &str| -> Option<Vec<f32>> {
            let words = tensors.tensor(name).ok()?.data().chunks_exact(4);
            Some(words.map(|w| f32::from_le_bytes([w[0], w[1], w[2], w[3]])).collect())
        };
        let layer = |i| floats(&format!("layers.{i}.weight")).zip(floats(&format!("layers.{i}.bias")));
        let clip = header["preprocessing"]["clip"].as_f64().unwrap_or(f64::INFINITY) as f32;
        Ok(Policy {
            version: header["version"].as_u64().ok_or("no version")?,
            scaling: floats("observation.mean").zip(floats("observation.std")).map(|(m, s)| (m, s, clip)),
            layers: (0..).map_while(layer).collect(),
            tanh: header["network"]["activation"] == "tanh",
        })
    }

    /// Draws an action, and returns it with its log-probability.
    pub fn sample(&self, observation: &[f32], random: &mut fastrand::Rng) -> (usize, f32) {
        let mut x = observation.to_vec();
        if let Some((mean, std, clip)) = &self.scaling {
            x = (0..x.len()).map(|i| ((x[i] - mean[i]) / std[i]).clamp(-clip, *clip)).collect();
        }
        for (index, (weights, biases)) in self.layers.iter().enumerate() {
            if index > 0 {
                x = x.iter().map(|v| if self.tanh { v.tanh() } else { v.max(0.0) }).collect();
            }
            let dot = |row: &[f32]| row.iter().zip(&x).map(|(w, v)| w * v).sum::<f32>();
            x = weights.chunks(x.len()).zip(biases).map(|(row, bias)| dot(row) + bias).collect();
        }
        let top = x.iter().copied().fold(f32::MIN, f32::max);
        let log_total = top + x.iter().map(|logit| (logit - top).exp()).sum::<f32>().ln();
        let mut left = random.f32();
        let drawn = x.iter().position(|logit| {
            left -= (logit - log_total).exp();
            left < 0.0
        });
        let action = drawn.unwrap_or(x.len() - 1);
        (action, x[action] - log_total)
    }
}
