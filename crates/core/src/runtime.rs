//! The compute runtime. Transports call services on it, so that busy queries never hold up a socket.
//!
//! A task started here stops when its handle or stream is dropped, and its panic is an error,
//! never a result that ends early.

use std::sync::LazyLock;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::task::{JoinError, JoinHandle};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::Instrument;

use crate::{Code, Error, Result};

/// Address space only: room for the deepest syntax tree that the limits let through.
const STACK_BYTES: usize = 256 << 20;
/// How far a producer may run ahead of its reader.
const ITEMS_AHEAD: usize = 2;

/// A query uses one for each core. The spare ones let small queries run beside steps that compute for long.
const THREADS_FOR_EACH_CORE: usize = 4;

static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
static COMPUTE: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads() * THREADS_FOR_EACH_CORE)
        .thread_name("weir-compute")
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()
        .expect("the system can start threads")
});
static TASKS: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

/// How many tasks can compute at once.
pub fn threads() -> usize {
    *CORES
}

fn crashed(error: JoinError) -> Error {
    Code::Internal.error(error)
}

fn start<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    TASKS.spawn_on(work.in_current_span(), COMPUTE.handle())
}

/// Starts `work` now.
pub fn run<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> + Send + 'static {
    let task = AbortOnDropHandle::new(start(work));
    async move { task.await.map_err(crashed)? }
}

pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    COMPUTE.spawn_blocking(work).await.map_err(crashed)?
}

/// The sending end of [`produce`].
pub struct Output<T>(mpsc::Sender<T>);

impl<T> Clone for Output<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Output<T> {
    pub async fn send(&self, item: T) -> Result<()> {
        self.0.send(item).await.map_err(|_| reader_left())
    }

    pub fn blocking_send(&self, item: T) -> Result<()> {
        self.0.blocking_send(item).map_err(|_| reader_left())
    }

    /// Ends when the reader has left.
    pub async fn closed(&self) -> Error {
        self.0.closed().await;
        reader_left()
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

fn reader_left() -> Error {
    Code::Cancelled.error("the query was cancelled")
}

/// Streams what `producer` sends, with back-pressure, and then its error if it has one.
pub fn produce<T, F>(producer: impl FnOnce(Output<T>) -> F) -> BoxStream<'static, Result<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<()>> + Send + 'static,
{
    stream_of(ITEMS_AHEAD, |output| start(producer(output)))
}

/// [`produce`] for a producer that blocks. It learns of a dropped stream at its next send.
pub fn produce_blocking<T: Send + 'static>(
    producer: impl FnOnce(Output<T>) -> Result<()> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    stream_of(ITEMS_AHEAD, |output| COMPUTE.spawn_blocking(|| producer(output)))
}

fn stream_of<T: Send + 'static>(
    ahead: usize,
    start: impl FnOnce(Output<T>) -> JoinHandle<Result<()>>,
) -> BoxStream<'static, Result<T>> {
    let (sender, mut receiver) = mpsc::channel(ahead);
    let task = AbortOnDropHandle::new(start(Output(sender)));
    Box::pin(async_stream::try_stream! {
        while let Some(item) = receiver.recv().await {
            yield item;
        }
        task.await.map_err(crashed)??;
    })
}

/// Drives `stream` on the compute runtime.
pub fn offload<T: Send + 'static>(
    stream: impl Stream<Item = Result<T>> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    prefetch(stream, ITEMS_AHEAD)
}

/// Starts `stream` now, and lets it run up to `ahead` items before its reader.
pub fn prefetch<T: Send + 'static>(
    stream: impl Stream<Item = Result<T>> + Send + 'static,
    ahead: usize,
) -> BoxStream<'static, Result<T>> {
    let forward = async move |output: Output<T>| {
        let mut stream = std::pin::pin!(stream);
        while let Some(item) = stream.next().await {
            output.send(item?).await?;
        }
        Ok(())
    };
    stream_of(ahead, |output| start(forward(output)))
}

/// Runs `work` to its end, even if the caller stops waiting.
pub async fn shield<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    start(work).await.map_err(crashed)?
}

/// Starts work that nobody waits for, and that ends with the process.
pub fn detach(work: impl Future<Output = ()> + Send + 'static) {
    COMPUTE.spawn(work);
}

/// Runs work that must outlive a dropped query, such as cancelling it in its source.
pub fn clean_up(work: impl Future<Output = ()> + Send + 'static) {
    TASKS.spawn_on(work, COMPUTE.handle());
}

/// Gives dropped queries a moment to stop and clean up, before the process exits.
pub fn finish() {
    TASKS.close();
    let _ = COMPUTE.block_on(async { tokio::time::timeout(Duration::from_secs(2), TASKS.wait()).await });
}
