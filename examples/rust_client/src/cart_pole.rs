//! The cart and pole of Barto, Sutton and Anderson, with the constants of Gymnasium's CartPole-v1.

pub const BOUNDS: [f32; 4] = [4.8, f32::INFINITY, 0.418_879_03, f32::INFINITY];

pub struct CartPole {
    pub state: [f32; 4], // position, its rate, angle, its rate
    steps: u32,
}

impl CartPole {
    pub fn new(random: &mut fastrand::Rng) -> Self {
        CartPole { state: [(); 4].map(|_| 0.1 * random.f32() - 0.05), steps: 0 }
    }

    /// Pushes left (0) or right (1), and returns whether the episode is terminated, and truncated.
    pub fn step(&mut self, action: usize) -> (bool, bool) {
        let [_, speed, angle, spin] = self.state;
        let (sin, cos) = angle.sin_cos();
        let push = (20.0 * action as f32 - 10.0 + 0.05 * spin * spin * sin) / 1.1;
        let turning = (9.8 * sin - cos * push) / (0.5 * (4.0 / 3.0 - cos * cos / 11.0));
        let rates = [speed, push - turning * cos / 22.0, spin, turning];
        for (value, rate) in self.state.iter_mut().zip(rates) {
            *value += 0.02 * rate;
        }
        self.steps += 1;
        (self.state[0].abs() > BOUNDS[0] / 2.0 || self.state[2].abs() > BOUNDS[2] / 2.0, self.steps == 500)
    }
}
