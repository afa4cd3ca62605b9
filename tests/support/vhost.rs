//! One test's part of a broker, and what the broker itself knows about it.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::broker::guest_url;
use super::{Broker, Proxy};

/// A vhost that no other test uses. Queries ask the broker's own processes, so they are current
/// and need no client. Those about one queue panic if it does not exist.
#[derive(Clone, Debug)]
pub struct Vhost {
    broker: Broker,
    name: String,
}

/// A binding of a queue or an exchange.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Binding {
    pub source: String,
    pub destination: String,
    pub key: String,
}

impl Binding {
    pub fn new(source: &str, destination: &str, key: &str) -> Self {
        Self { source: source.into(), destination: destination.into(), key: key.into() }
    }
}

/// Erlang for the vhost's connections, each with its count of channels. One may end meanwhile.
const CONNECTIONS: &str = "[{Pid, Channels} || Pid <- rabbit_networking:connections(),
    [{vhost, Host}, {channels, Channels}] <- [catch rabbit_reader:info(Pid, [vhost, channels])],
    Host == Vhost]";

impl Vhost {
    /// A new vhost on the shared broker.
    pub async fn new() -> Self {
        Broker::shared().await.vhost().await
    }

    pub(super) async fn create(broker: Broker) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("test-{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let vhost = Self { broker, name };
        let (guest, certified) = (permit("guest"), permit(Broker::CERTIFICATE_USER));
        vhost.eval(&format!("ok = rabbit_vhost:add(Vhost, Actor), {guest}, {certified}")).await;
        vhost
    }

    /// The same vhost, as seen through another member of the cluster.
    pub fn on(&self, member: &Broker) -> Self {
        Self { broker: member.clone(), name: self.name.clone() }
    }

    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    /// The name, which needs no escaping in a URL.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// `amqp://guest:guest@127.0.0.1:PORT/NAME`
    pub fn url(&self) -> String {
        format!("{}/{}", self.broker.url(), self.name)
    }

    /// `amqps://guest:guest@localhost:PORT/NAME?cacertfile=…`
    pub fn tls_url(&self) -> String {
        self.broker.tls_url().replacen('?', &format!("/{}?", self.name), 1)
    }

    /// A new proxy to the plain listener, for [`Self::url_via`].
    pub fn proxy(&self) -> Proxy {
        Proxy::to(self.broker.address())
    }

    /// A new proxy to the TLS listener, for [`Self::tls_url_via`].
    pub fn tls_proxy(&self) -> Proxy {
        Proxy::to(self.broker.tls_address())
    }

    pub fn url_via(&self, proxy: &Proxy) -> String {
        format!("{}/{}", guest_url(proxy.address()), self.name)
    }

    pub fn tls_url_via(&self, proxy: &Proxy) -> String {
        let [direct, relayed] = [self.broker.tls_address(), proxy.address()]
            .map(|address| format!(":{}/", address.port()));
        self.tls_url().replacen(&direct, &relayed, 1)
    }

    /// Messages that wait in `queue` for a consumer.
    pub async fn ready(&self, queue: &str) -> usize {
        self.messages(queue, "messages_ready", "num_ready_messages").await
    }

    /// Messages of `queue` that are delivered and not yet settled.
    pub async fn unacked(&self, queue: &str) -> usize {
        self.messages(queue, "messages_unacknowledged", "num_checked_out").await
    }

    /// A quorum queue's `info` comes from periodic statistics, so ask its leader, once it has one.
    async fn messages(&self, queue: &str, classic_item: &str, quorum_item: &str) -> usize {
        self.count(&format!(
            "(fun Count() ->
                {},
                case amqqueue:get_type(Queue) of
                    rabbit_classic_queue ->
                        [{{_, Messages}}] = rabbit_amqqueue:info(Queue, [{classic_item}]),
                        Messages;
                    rabbit_quorum_queue ->
                        case ra:leader_query(amqqueue:get_pid(Queue), fun rabbit_fifo:overview/1) of
                            {{ok, {{_, Overview}}, _}} -> maps:get({quorum_item}, Overview);
                            _ -> timer:sleep(50), Count()
                        end
                end
            end)()",
            look_up(queue)
        ))
        .await
    }

    /// Consumers of `queue`, whether active or waiting.
    pub async fn consumers(&self, queue: &str) -> usize {
        self.count(&format!("{}, length(rabbit_amqqueue:consumers(Queue))", look_up(queue))).await
    }

    /// For each channel that consumes, its consumers and unacked messages, as `[{1,0}]`. A stream
    /// itself knows neither.
    pub async fn consuming_channels(&self) -> String {
        self.eval(
            "[{Consumers, Unacked} || Channel <- rabbit_channel:list_local(), \
             [{_, Host}, {_, Consumers}, {_, Unacked}] <- \
             [catch rabbit_channel:info(Channel, [vhost, consumer_count, messages_unacknowledged])], \
             Host == Vhost, Consumers > 0]",
        )
        .await
    }

    /// The names of all queues, sorted.
    pub async fn queues(&self) -> Vec<String> {
        self.texts(
            "lists:sort([Name || {resource, _, _, Name} <- rabbit_amqqueue:list_names(Vhost)])",
        )
        .await
    }

    pub async fn has_queue(&self, queue: &str) -> bool {
        self.queues().await.iter().any(|name| name == queue)
    }

    /// The names of the exchanges that clients declared, sorted.
    pub async fn exchanges(&self) -> Vec<String> {
        let mut names = self
            .texts("lists:sort([element(4, element(2, Exchange)) || Exchange <- rabbit_exchange:list(Vhost)])")
            .await;
        names.retain(|name| !name.is_empty() && !name.starts_with("amq."));
        names
    }

    /// All bindings but those of the default exchange, sorted.
    pub async fn bindings(&self) -> Vec<Binding> {
        let texts = self
            .texts(
                "lists:append(lists:sort([[Source, Destination, Key] ||
                    {binding, {resource, _, _, Source}, Key, {resource, _, _, Destination}, _}
                        <- rabbit_binding:list(Vhost),
                    Source /= <<>>]))",
            )
            .await;
        let (rows, _) = texts.as_chunks();
        rows.iter()
            .map(|[source, destination, key]| Binding::new(source, destination, key))
            .collect()
    }

    pub async fn connections(&self) -> usize {
        self.count(&format!("length({CONNECTIONS})")).await
    }

    /// Channels, over all connections.
    pub async fn channels(&self) -> usize {
        self.count(&format!("lists:sum([Count || {{_, Count}} <- {CONNECTIONS}])")).await
    }

    /// Closes every connection with 320 and the text `CONNECTION_FORCED - closed by the test`.
    /// Returns how many there were.
    pub async fn force_close(&self) -> usize {
        self.count(&format!(
            r#"length([catch rabbit_reader:shutdown(Reader, "closed by the test") || {{Reader, _}} <- {CONNECTIONS}])"#
        ))
        .await
    }

    /// Deletes `queue`, which makes the broker cancel its consumers.
    pub async fn delete_queue(&self, queue: &str) {
        self.eval(&format!(
            "{}, {{ok, _}} = rabbit_amqqueue:delete(Queue, false, false, Actor)",
            look_up(queue)
        ))
        .await;
    }

    /// Deletes `exchange` with its bindings.
    pub async fn delete_exchange(&self, exchange: &str) {
        let name = format!("rabbit_misc:r(Vhost, exchange, {})", binary(exchange));
        self.eval(&format!("ok = rabbit_exchange:delete({name}, false, Actor)")).await;
    }

    /// Makes a queue's process, or its leader's, answer nothing until [`Self::resume`].
    pub async fn suspend(&self, queue: &str) {
        self.with_process_of(queue, "sys:suspend(Process)").await;
    }

    pub async fn resume(&self, queue: &str) {
        self.with_process_of(queue, "sys:resume(Process)").await;
    }

    /// Leaves a quorum queue with no leader.
    pub async fn stop_leader(&self, queue: &str) {
        self.with_process_of(queue, "ra:stop_server(quorum_queues, Process)").await;
    }

    async fn with_process_of(&self, queue: &str, call: &str) {
        self.eval(&format!(
            "{{ok, Queue}} = rabbit_amqqueue:lookup(rabbit_misc:r(Vhost, queue, {})),
             Process = amqqueue:get_pid(Queue), ok = {call}",
            binary(queue)
        ))
        .await;
    }

    /// Adds a user who may use only this vhost. The name must be new to the whole broker.
    pub async fn add_user(&self, user: &str, password: &str) {
        self.eval(&format!(
            "ok = rabbit_auth_backend_internal:add_user({}, {}, Actor), {}",
            binary(user),
            binary(password),
            permit(user)
        ))
        .await;
    }

    /// The patterns for `configure`, `write` and `read`, as `rabbitmqctl set_permissions` takes them.
    pub async fn set_permissions(&self, user: &str, patterns: [&str; 3]) {
        let (user, patterns) = (binary(user), patterns.map(binary).join(", "));
        self.eval(&format!(
            "ok = rabbit_auth_backend_internal:set_permissions({user}, Vhost, {patterns}, Actor)"
        ))
        .await;
    }

    pub async fn change_password(&self, user: &str, password: &str) {
        let (user, password) = (binary(user), binary(password));
        self.eval(&format!(
            "ok = rabbit_auth_backend_internal:change_password({user}, {password}, Actor)"
        ))
        .await;
    }

    /// Applies `definition`, a JSON object, to the queues whose names match the regular expression.
    pub async fn set_policy(&self, pattern: &str, definition: &str) {
        let (pattern, definition) = (binary(pattern), binary(definition));
        self.eval(&format!(
            r#"ok = rabbit_policy:parse_set(Vhost, {pattern}, {pattern}, {definition}, 0, <<"queues">>, Actor)"#
        ))
        .await;
    }

    /// Evaluates Erlang in which `Vhost` is this vhost's name, and `Actor` one for the audit log.
    pub async fn eval(&self, expression: &str) -> String {
        let vhost = binary(&self.name);
        self.broker.eval(&format!(r#"Vhost = {vhost}, Actor = <<"test">>, {expression}"#)).await
    }

    async fn count(&self, expression: &str) -> usize {
        let count = self.eval(expression).await;
        count.parse().unwrap_or_else(|_| panic!("{expression} gave {count}"))
    }

    /// Fetches a list of binaries as one string, `"97 98 ;99 ;"`, in which nothing needs escaping.
    async fn texts(&self, binaries: &str) -> Vec<String> {
        let listing = self
            .eval(&format!(
                r#"lists:flatten([[[[integer_to_list(Byte), " "] || <<Byte>> <= Text], ";"] || Text <- {binaries}])"#
            ))
            .await;
        let decode = |text: &str| {
            let bytes: Vec<u8> =
                text.split_whitespace().map(|byte| byte.parse().unwrap()).collect();
            String::from_utf8_lossy(&bytes).into_owned()
        };
        listing.trim_matches(['"', '[', ']']).split_terminator(';').map(decode).collect()
    }
}

/// Erlang for `text`, byte by byte so that it cannot be taken for code.
fn binary(text: &str) -> String {
    format!("list_to_binary({:?})", text.as_bytes())
}

fn look_up(queue: &str) -> String {
    format!(
        "{{ok, Queue}} = rabbit_amqqueue:lookup(rabbit_misc:r(Vhost, queue, {}))",
        binary(queue)
    )
}

fn permit(user: &str) -> String {
    format!(
        r#"ok = rabbit_auth_backend_internal:set_permissions({}, Vhost, <<".*">>, <<".*">>, <<".*">>, Actor)"#,
        binary(user)
    )
}
