//! The most that a message may hold.
//!
//! Every worker must read a report alike, so these are constants and not settings.

/// A request's body. Nova allows 64 KiB of user data and 50 KiB of files; 10,000 ids take 400 KiB.
pub const MAX_REQUEST_BYTES: usize = 1 << 20;

/// A report's body: room for some 15,000 fully described instances.
pub const MAX_REPORT_BYTES: usize = 4 << 20;

/// Arrays and objects within one another, also in values that are only passed on.
pub const MAX_DEPTH: usize = 64;

/// Instances in one request.
pub const MAX_INSTANCES: usize = 10_000;

/// Instances in one lease.
pub const MAX_LEASE_INSTANCES: usize = 1000;
/// A `create_lease`, which the ledger keeps, sealed, until the lease ends.
pub const MAX_LEASE_REQUEST_BYTES: usize = 256 << 10;
/// A request that may wait, which the ledger keeps likewise.
pub const MAX_WAITING_REQUEST_BYTES: usize = MAX_LEASE_REQUEST_BYTES;
/// How long it may wait: a week.
pub const MAX_QUEUE_SECONDS: i64 = 7 * 24 * 3600;
/// Its priority, of either sign.
pub const MAX_PRIORITY: i64 = 1000;
/// A request's size, less its list of ids, times its instances: each cast repeats the request.
pub const MAX_FAN_OUT_BYTES: usize = 128 << 20;

/// An id, a name or a reply queue. AMQP's short strings hold no more.
pub const MAX_NAME_BYTES: usize = 255;

/// A host's name.
pub const MAX_HOST_BYTES: usize = 200;

/// A topic, such that the routing key `<topic>.<host>` is a short string.
pub const MAX_TOPIC_BYTES: usize = MAX_NAME_BYTES - MAX_HOST_BYTES - ".".len();

/// The scheduler hint `query`, which is evaluated on every host.
pub const MAX_QUERY_BYTES: usize = 16 << 10;

/// Extra specs, image properties, hints, or any other table that a rule walks for each host.
pub const MAX_TABLE_ENTRIES: usize = 1024;

/// The keys and values of such a table. The ledger keeps an image's for as long as its instances.
pub const MAX_TABLE_BYTES: usize = 128 << 10;

/// The names by which a request singles out hosts, in all its lists and hints together.
pub const MAX_SINGLED_OUT: usize = 10_000;

/// A request's instances times the square of those names: for each instance, each host that is
/// singled out is compared with each name. So 10,000 instances may come with 100 names.
pub const MAX_COMPARISONS: usize = MAX_SINGLED_OUT * MAX_SINGLED_OUT;

/// Instances that join a server group in one request, or that its hints tie to one another. Each is
/// held against the hosts of all before it.
pub const MAX_GROUP_INSTANCES: usize = 2_000;

/// A request's instances times the members that it lists for their group.
pub const MAX_MEMBER_LOOKUPS: usize = 5_000_000;

/// The instances that one report lists. A host's guests are searched one by one.
pub const MAX_LISTED: usize = 20_000;

/// The addresses that are kept of one instance.
pub const MAX_FIXED_IPS: usize = 16;

/// The instances in one reply to `get_all`.
pub const MAX_PAGE_INSTANCES: usize = 1000;

/// The hosts that one of an operator's calls names.
pub const MAX_HOSTS_NAMED: usize = 4096;

/// One value of a live aggregate's metadata: room for a list of a hundred projects.
pub const MAX_METADATA_VALUE_BYTES: usize = 4096;

/// Hypervisors in one report.
pub const MAX_NODES: usize = 4096;

/// Any size or count, in its own unit. Millions of them can be summed in an `i64`.
pub const MAX_AMOUNT: i64 = (1 << 40) - 1;

/// The characters of a sender's own text, such as a key or a method, that a cause repeats.
pub const MAX_EXCERPT_CHARS: usize = 120;

/// The text that a report reader keeps in order to recognise like hosts.
pub const PLATFORM_CACHE_BYTES: usize = 1 << 20;

/// A message between zones, with what it wraps: room for a placement or a blob for each instance.
pub const MAX_ZONE_MESSAGE_BYTES: usize = 16 << 20;

/// The zones that a message can have come through, whatever `max_hops` says.
pub const MAX_TRAIL: usize = 64;

/// Past this many, a zone's queue of questions drops its oldest.
pub const MAX_WAITING_QUESTIONS: usize = 10_000;
