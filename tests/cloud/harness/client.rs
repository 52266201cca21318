//! A blocking AMQP client.

use std::sync::LazyLock;

use futures_util::StreamExt;
use lapin::message::Delivery;
use lapin::options::{
    BasicConsumeOptions, BasicGetOptions, BasicNackOptions, ExchangeDeclareOptions, QueueDeclareOptions,
};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, Consumer, ExchangeKind, PublisherConfirm};
use tokio::runtime::{Builder, Runtime};

use super::{PATIENCE, unique_id, wait_for};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

/// Runs a future to its end, within the harness's patience.
#[track_caller]
pub fn block_on<T>(what: &str, future: impl Future<Output = T>) -> T {
    match RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, future).await }) {
        Ok(value) => value,
        Err(_) => panic!("gave up waiting for {what}"),
    }
}

#[track_caller]
fn must<T>(what: &str, future: impl Future<Output = lapin::Result<T>>) -> T {
    match block_on(what, future) {
        Ok(value) => value,
        Err(error) => panic!("{what} failed: {error}"),
    }
}

/// The properties that every generation of Nova gives a message.
pub fn json_properties() -> BasicProperties {
    BasicProperties::default()
        .with_content_type("application/json".into())
        .with_content_encoding("utf-8".into())
        .with_delivery_mode(2)
}

pub fn queue_type(name: &str) -> (&'static str, AMQPValue) {
    ("x-queue-type", AMQPValue::LongString(name.into()))
}

fn table(entries: &[(&str, AMQPValue)]) -> FieldTable {
    let mut table = FieldTable::default();
    for (key, value) in entries {
        table.insert((*key).into(), value.clone());
    }
    table
}

/// One connection, whose publications are confirmed and keep their order.
pub struct Client {
    connection: Connection,
    channel: Channel,
}

impl Client {
    pub fn connect(url: &str) -> Self {
        let connection = must("a connection to the test broker", Connection::connect(url, <_>::default()));
        let channel = must("a channel", connection.create_channel());
        must("confirm mode", channel.confirm_select(<_>::default()));
        Self { connection, channel }
    }

    /// A channel for one step that the broker may answer by closing it.
    fn spare_channel(&self) -> Channel {
        must("a channel", self.connection.create_channel())
    }

    /// Publishes without waiting for the confirm.
    pub fn send(&self, exchange: &str, key: &str, body: &[u8], with: BasicProperties) -> PublisherConfirm {
        must("a publish", self.channel.basic_publish(exchange.into(), key.into(), <_>::default(), body, with))
    }

    /// Publishes, and waits for the confirm.
    pub fn publish(&self, exchange: &str, key: &str, body: &[u8], with: BasicProperties) {
        assert!(must("a confirm", self.send(exchange, key, body, with)).is_ack());
    }

    /// Publishes JSON bodies back to back, and waits for all their confirms.
    pub fn publish_all(&self, exchange: &str, key: &str, bodies: impl IntoIterator<Item = Vec<u8>>) {
        let confirms: Vec<_> =
            bodies.into_iter().map(|body| self.send(exchange, key, &body, json_properties())).collect();
        for confirm in confirms {
            assert!(must("a confirm", confirm).is_ack());
        }
    }

    /// Fails if the exchange exists with another kind or other flags.
    pub fn declare_exchange(&self, name: &str, kind: ExchangeKind, flags: ExchangeDeclareOptions) {
        must(name, self.channel.exchange_declare(name.into(), kind, flags, <_>::default()));
    }

    /// Fails if the queue exists with other flags or arguments.
    pub fn declare_queue(&self, name: &str, flags: QueueDeclareOptions, arguments: &[(&str, AMQPValue)]) {
        must(name, self.channel.queue_declare(name.into(), flags, table(arguments)));
    }

    pub fn bind(&self, queue: &str, exchange: &str, key: &str) {
        let (queue, exchange) = (queue.into(), exchange.into());
        must(key, self.channel.queue_bind(queue, exchange, key.into(), <_>::default(), <_>::default()));
    }

    pub fn bind_exchange(&self, destination: &str, source: &str) {
        let (options, arguments) = Default::default();
        must(
            source,
            self.channel.exchange_bind(destination.into(), source.into(), "".into(), options, arguments),
        );
    }

    pub fn unbind(&self, queue: &str, exchange: &str, key: &str) {
        must(key, self.channel.queue_unbind(queue.into(), exchange.into(), key.into(), <_>::default()));
    }

    pub fn delete_queue(&self, name: &str) {
        must(name, self.channel.queue_delete(name.into(), <_>::default()));
    }

    pub fn delete_exchange(&self, name: &str) {
        must(name, self.channel.exchange_delete(name.into(), <_>::default()));
    }

    pub fn has_exchange(&self, name: &str) -> bool {
        let passive = ExchangeDeclareOptions { passive: true, ..<_>::default() };
        let channel = self.spare_channel();
        block_on(name, channel.exchange_declare(name.into(), <_>::default(), passive, <_>::default())).is_ok()
    }

    /// The queue's counts of waiting messages and of consumers.
    pub fn inspect(&self, queue: &str) -> lapin::Queue {
        let passive = QueueDeclareOptions::default().passive();
        must(queue, self.channel.queue_declare(queue.into(), passive, <_>::default()))
    }

    /// Takes the queue's next message, if one is waiting.
    pub fn take(&self, queue: &str) -> Option<Delivery> {
        must(queue, self.channel.basic_get(queue.into(), BasicGetOptions { no_ack: true }))
            .map(|message| message.delivery)
    }

    /// Takes the next message and gives it back, so that it is flagged as redelivered.
    pub fn take_and_requeue(&self, queue: &str) {
        let get = || must(queue, self.channel.basic_get(queue.into(), BasicGetOptions { no_ack: false }));
        let message = wait_for("a message to requeue", get);
        must("a requeue", message.acker.nack(BasicNackOptions { requeue: true, multiple: false }));
    }

    /// Declares a private queue, and consumes it.
    pub fn inbox(&self, queue: &str) -> Inbox<'_> {
        self.declare_queue(queue, QueueDeclareOptions::exclusive(), &[]);
        self.consume(queue)
    }

    /// Consumes a queue that exists.
    pub fn consume(&self, queue: &str) -> Inbox<'_> {
        Inbox { client: self, queue: queue.to_owned(), consumer: self.consumer(queue) }
    }

    pub(super) fn consumer(&self, queue: &str) -> Consumer {
        let flags = BasicConsumeOptions { no_ack: true, ..<_>::default() };
        must(queue, self.channel.basic_consume(queue.into(), "".into(), flags, <_>::default()))
    }

    /// All that a stream holds, up to a few thousand entries. It leaves a marker of its own there.
    pub fn read_stream(&self, stream: &str) -> Vec<Delivery> {
        let channel = self.spare_channel();
        must("a prefetch", channel.basic_qos(u16::MAX, <_>::default()));
        let from = table(&[("x-stream-offset", AMQPValue::LongString("first".into()))]);
        let consumer = must(stream, channel.basic_consume(stream.into(), "".into(), <_>::default(), from));
        let entries = Inbox { client: self, queue: stream.to_owned(), consumer }.drain();
        must("closing a channel", channel.close(200, "done".into()));
        entries
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // The connection may have failed already, and there is nothing to do about that here.
        let _ = block_on("closing the connection", self.connection.close(200, "done".into()));
    }
}

/// The messages that reach one queue.
pub struct Inbox<'a> {
    client: &'a Client,
    queue: String,
    consumer: Consumer,
}

impl Inbox<'_> {
    #[track_caller]
    pub fn receive(&mut self) -> Delivery {
        receive(&mut self.consumer, &self.queue)
    }

    /// All that has reached the queue so far. A marker sent after it shows where that ends.
    pub fn drain(&mut self) -> Vec<Delivery> {
        let marker = unique_id().into_bytes();
        self.client.publish("", &self.queue, &marker, <_>::default());
        std::iter::repeat_with(|| self.receive()).take_while(|delivery| delivery.data != marker).collect()
    }
}

#[track_caller]
pub(super) fn receive(consumer: &mut Consumer, what: &str) -> Delivery {
    must(what, async { consumer.next().await.expect("the broker cancelled a consumer") })
}
