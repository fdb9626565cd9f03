//! What a lowered plan calls as it runs: the evaluator, and the operations that SQL lacks.

mod context;
mod decode;
mod encode;
mod evaluate;
mod fold;
mod frames;
mod functions;
mod sliding;

pub(super) use self::context::Context;
pub(crate) use self::context::Running;
pub(super) use self::decode::{decode, decode_scalar, type_of};
pub(super) use self::encode::{Layout, encode, field_names, field_of};
pub(super) use self::evaluate::{Argument, Evaluate};
pub(super) use self::fold::Fold;
pub(super) use self::frames::Frames;
pub(crate) use self::frames::FramesPlanner;
pub(crate) use self::functions::Function;
pub(super) use self::sliding::{Call, Frame, Measure};
