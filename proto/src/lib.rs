//! The messages between Weir's services, generated from `weir.proto`.

include!(concat!(env!("OUT_DIR"), "/weir.rs"));
