//! Tests of the built `weir` binary against real servers, which `make test` starts.
#![allow(clippy::unwrap_used, clippy::panic)]

mod cli;
mod comprehension;
mod cost;
mod docs;
mod faults;
mod files;
mod guards;
mod ml;
mod pushdown;
mod queries;
mod random_queries;
mod rest;
mod scripts;
mod serving;
mod storage;
mod support;
