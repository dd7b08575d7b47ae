//! A simulator built from the .proto files alone. It streams `Experience` rows until the run is finished.
//!
//!     thrust-rl learner --target-return 475 --run-dir runs/rust &
//!     cargo run --release -- 127.0.0.1:50051
//!
//! It gives up when the stream breaks. One for long runs reconnects, and sends again what was not acknowledged.

mod cart_pole;
mod policy;
mod pb {
    #![allow(dead_code, clippy::all)]
    tonic::include_proto!("thrust_rl.v1");
}

use cart_pole::{CartPole, BOUNDS};
use pb::{learner_message::Kind as Incoming, simulator_message::Kind as Outgoing};
use policy::Policy;
use tokio_stream::wrappers::UnboundedReceiverStream;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn join() -> pb::Join {
    let space = |kind| Some(pb::Space { kind: Some(kind) });
    let spaces = pb::PolicySpaces {
        observation: space(pb::space::Kind::Box(pb::BoxSpace {
            dtype: pb::DType::DtypeFloat32.into(),
            shape: vec![4],
            low: BOUNDS.map(|bound| -f64::from(bound)).to_vec(),
            high: BOUNDS.map(f64::from).to_vec(),
        })),
        action: space(pb::space::Kind::Discrete(pb::DiscreteSpace { n: 2, start: 0 })),
        ..Default::default()
    };
    pb::Join {
        protocol_version: 1,
        simulator_id: format!("rust-{:x}", fastrand::u64(..)),
        spaces: [("default".into(), spaces)].into(),
        copies: 1,
        wants_snapshots: true,
        ..Default::default()
    }
}

fn observation(state: [f32; 4]) -> Option<pb::Observation> {
    let data = state.iter().flat_map(|value| value.to_le_bytes()).collect();
    Some(pb::Observation { leaves: vec![pb::Array { dtype: pb::DType::DtypeFloat32.into(), shape: vec![4], data }] })
}

fn step(env: &mut CartPole, policy: &Policy, random: &mut fastrand::Rng) -> pb::Experience {
    let before = env.state;
    let (action, log_prob) = policy.sample(&before, random);
    let (terminated, truncated) = env.step(action);
    let next_observation = observation(env.state);
    if terminated || truncated {
        *env = CartPole::new(random);
    }
    pb::Experience {
        observation: observation(before),
        action: Some(pb::Action { kind: Some(pb::action::Kind::Discrete(action as i64)) }),
        reward: 1.0,
        next_observation,
        terminated,
        truncated,
        log_prob,
        policy_version: policy.version,
        ..Default::default()
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:50051".into());
    let (sender, queue) = tokio::sync::mpsc::unbounded_channel();
    let send = |kind| sender.send(pb::SimulatorMessage { kind: Some(kind) });
    send(Outgoing::Join(join()))?;
    let mut request = tonic::Request::new(UnboundedReceiverStream::new(queue));
    if let Ok(token) = std::env::var("THRUST_RL_TOKEN") {
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse()?);
    }
    let mut learner = pb::learner_client::LearnerClient::connect(format!("http://{address}")).await?;
    let mut incoming = learner.stream(request).await?.into_inner();

    let mut random = fastrand::Rng::new();
    let mut env = CartPole::new(&mut random);
    let (mut generation, mut sequence, mut file, mut policy) = (0, 0, Vec::new(), None);
    while let Some(message) = incoming.message().await? {
        match message.kind {
            Some(Incoming::Welcome(welcome)) => {
                generation = welcome.generation;
                random.seed(welcome.seed);
            }
            Some(Incoming::Reply(reply)) => {
                // Other refusals are no fault of ours: the learner is stopping, or has loaded a checkpoint.
                for refusal in reply.refusals.iter().filter(|each| each.reason() == pb::RefusalReason::Invalid) {
                    eprintln!("delivery {} was refused: {}", refusal.sequence, refusal.detail);
                }
                for piece in reply.snapshots {
                    file.truncate(piece.offset as usize);
                    file.extend(piece.data);
                    if file.len() as u64 == piece.size {
                        policy = Some(Policy::parse(&file)?);
                    }
                }
                for grant in reply.grants {
                    let policy = policy.as_ref().ok_or("credit came before a snapshot")?;
                    let rows = (0..grant).map(|_| step(&mut env, policy, &mut random)).collect();
                    sequence += 1;
                    send(Outgoing::Delivery(pb::Delivery {
                        generation,
                        sequence,
                        steps: Some(pb::delivery::Steps::Rows(pb::ExperienceRows { rows, ..Default::default() })),
                        credit_spent: grant,
                        ..Default::default()
                    }))?;
                }
            }
            Some(Incoming::Finished(finished)) => {
                println!("The run is finished: {}", finished.reason);
                return Ok(());
            }
            _ => {}
        }
    }
    Err("the learner hung up".into())
}
