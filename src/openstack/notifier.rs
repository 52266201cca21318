//! Sends `scheduler.select_destinations.start` and `.end`.

use jiff::Timestamp;
use tokio::sync::{Mutex, Semaphore};

use super::{Failure, Notifications, Settings};
use crate::bus::{self, RabbitSettings, RpcClient, TransportUrl};
use crate::nova::{Phase, Sealed, Service};
use crate::wire::nova::Notification;

/// No call waits for its notifications, so while their broker is away they must not pile up.
const MAX_WAITING: usize = 1000;

pub struct Notifier {
    settings: Notifications,
    host: String,
    /// It is taken in turn, so that a call's two notifications keep their order.
    client: Mutex<RpcClient>,
    places: Semaphore,
}

impl Notifier {
    pub fn new(
        settings: &Settings,
        url: &TransportUrl,
        rabbit: &RabbitSettings,
    ) -> Result<Option<Self>, bus::Error> {
        if !settings.worker.sends_notifications {
            return Ok(None);
        }
        let url = settings.notifications.url.as_ref().unwrap_or(url);
        let client =
            RpcClient::new(url, &rabbit.with_query(&settings.notifications.query), &settings.queues)?;
        Ok(Some(Self {
            settings: settings.notifications.clone(),
            host: settings.queues.host.clone(),
            client: Mutex::new(client),
            places: Semaphore::new(MAX_WAITING),
        }))
    }

    pub async fn send(&self, phase: Phase, Sealed(call): &Sealed) -> Result<(), Failure> {
        let lost = |cause: &dyn std::fmt::Display| {
            Failure::of(Service::Broker, format!("a notification is lost: {cause}"))
        };
        let _place = self.places.try_acquire().map_err(|_| lost(&"too many wait for the broker"))?;
        let timestamp = Timestamp::now().strftime("%Y-%m-%d %H:%M:%S%.6f").to_string();
        let client = self.client.lock().await;
        let Some(notification) = Notification::of(phase, call) else { return Ok(()) };
        for (topic, is_versioned) in &self.settings.topics {
            let message = notification.message(*is_versioned, &self.host, &timestamp, fastrand::u128(..));
            if self.settings.is_logged {
                tracing::info!(%message, "notification");
            }
            for &has_envelope in &self.settings.envelopes {
                let body = Notification::body(&message, has_envelope);
                client.notify(&format!("{topic}.info"), body).await.map_err(|error| lost(&error))?;
            }
        }
        Ok(())
    }
}
