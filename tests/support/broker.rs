//! Real brokers, of the version that `RABBITMQ_VERSION` names.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use tokio::sync::{Mutex, MutexGuard};

use super::Vhost;
use super::node::Node;
use super::script::{off_the_runtime, output_of};

/// A handle on a RabbitMQ node, which ends with its last handle or with this process.
/// It belongs to no runtime.
#[derive(Clone, Debug)]
pub struct Broker {
    node: Arc<Node>,
    shared: bool,
}

/// Sole use of the [`Broker::exclusive`] broker, until dropped.
#[derive(Debug)]
pub struct Turn {
    broker: Broker,
    _lock: MutexGuard<'static, ()>,
}

impl Deref for Turn {
    type Target = Broker;

    fn deref(&self) -> &Broker {
        &self.broker
    }
}

/// A failure is kept too, so that every test reports it without trying again.
type LazyNode = OnceLock<Result<Arc<Node>, String>>;

async fn launch_once(node: &'static LazyNode) -> Arc<Node> {
    off_the_runtime(|| node.get_or_init(|| Node::launch(&[], None).map(Arc::new)).clone()).await
}

impl Broker {
    /// The user that `client.pem` logs in as by EXTERNAL. It may use every test vhost.
    pub const CERTIFICATE_USER: &str = "certified";

    /// The broker that tests use side by side, each in its own [`Vhost`]. It cannot be disrupted.
    pub async fn shared() -> Self {
        static NODE: LazyNode = OnceLock::new();
        Self { node: launch_once(&NODE).await, shared: true }
    }

    /// Waits for a turn on a second broker, to stop, kill or alarm. Whatever the last turn left,
    /// it is running, with no alarm and no test vhosts.
    pub async fn exclusive() -> Turn {
        static NODE: LazyNode = OnceLock::new();
        static TURNS: Mutex<()> = Mutex::const_new(());
        let lock = TURNS.lock().await;
        let broker = Self { node: launch_once(&NODE).await, shared: false };
        broker.start().await;
        broker.set_memory_alarm(false).await;
        broker.set_disk_alarm(false).await;
        broker
            .eval(r#"[rabbit_vhost:delete(V, <<"test">>) || V <- rabbit_vhost:list_names(), V /= <<"/">>]"#)
            .await;
        Turn { broker, _lock: lock }
    }

    /// A new broker with these lines added to its `rabbitmq.conf`. It costs seconds of CPU.
    pub async fn private(config: &[&str]) -> Self {
        Self::launch(config, None).await
    }

    /// New brokers in one cluster. The first runs the port mapper for all, so keep its handle.
    pub async fn cluster(size: usize, config: &[&str]) -> Vec<Self> {
        let mut members = vec![Self::private(config).await];
        while members.len() < size {
            let member = Self::launch(config, Some(members[0].folder().to_owned())).await;
            member.control("join", &[members[0].folder().to_str().unwrap()]).await;
            members.push(member);
        }
        members
    }

    async fn launch(config: &[&str], peer: Option<PathBuf>) -> Self {
        let config: Vec<_> = config.iter().map(ToString::to_string).collect();
        let node = off_the_runtime(move || Node::launch(&config, peer.as_deref())).await;
        Self { node: Arc::new(node), shared: false }
    }

    /// A new, empty vhost.
    pub async fn vhost(&self) -> Vhost {
        Vhost::create(self.clone()).await
    }

    /// The plain listener.
    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.node.port).into()
    }

    /// The TLS listener. Its certificate names `localhost`, and not `127.0.0.1`.
    pub fn tls_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.node.tls_port).into()
    }

    /// `amqp://guest:guest@127.0.0.1:PORT`, with no path.
    pub fn url(&self) -> String {
        guest_url(self.address())
    }

    /// `amqps://guest:guest@localhost:PORT?cacertfile=…`
    pub fn tls_url(&self) -> String {
        self.node.tls_url.clone()
    }

    /// Holds `ca.pem`, `server.pem`, `server.key`, `client.pem` and `client.key`.
    pub fn certs(&self) -> PathBuf {
        self.folder().join("certs")
    }

    /// Holds the node's configuration, data and logs.
    pub fn folder(&self) -> &Path {
        &self.node.folder.path
    }

    /// Major, minor and patch, to compare: `broker.version().await >= (4, 0, 0)`.
    pub async fn version(&self) -> (u32, u32, u32) {
        let version = self.eval("rabbit_misc:version()").await;
        let mut numbers = version.trim_matches('"').split(['.', '-', '+']);
        let mut next = || numbers.next().unwrap().parse().unwrap();
        (next(), next(), next())
    }

    /// Evaluates Erlang on the node, and returns the value as Erlang prints it.
    pub async fn eval(&self, expression: &str) -> String {
        self.control("eval", &[expression]).await
    }

    /// Starts the broker, unless it is running, on the same ports and data.
    pub async fn start(&self) {
        self.control("start", &[]).await;
    }

    /// Shuts the broker down in order. Its connections are closed with 320.
    pub async fn stop(&self) {
        self.assert_private();
        self.control("stop", &[]).await;
    }

    /// Ends the broker with SIGKILL, after it has flushed its metadata (but not its messages).
    pub async fn kill(&self) {
        self.assert_private();
        self.control("kill", &[]).await;
    }

    /// Stops the broker, and starts it again.
    pub async fn restart(&self) {
        self.stop().await;
        self.start().await;
    }

    /// Raises or clears the alarm that blocks publishers, and waits until that has happened.
    pub async fn set_memory_alarm(&self, raised: bool) {
        let watermark = if raised { "0" } else { "0.6" };
        let change = format!("vm_memory_monitor:set_vm_memory_high_watermark({watermark})");
        self.set_alarm("memory", &change, raised).await;
    }

    /// The same for the alarm about free disk space.
    pub async fn set_disk_alarm(&self, raised: bool) {
        let limit = if raised { "1 bsl 60" } else { "50000000" };
        self.set_alarm(
            "disk",
            &format!("rabbit_disk_monitor:set_disk_free_limit({limit})"),
            raised,
        )
        .await;
    }

    async fn set_alarm(&self, resource: &str, change: &str, raised: bool) {
        self.assert_private();
        self.eval(&format!(
            "ok = {change},
            Alarm = {{resource_limit, {resource}, node()}},
            (fun Wait() ->
                lists:keymember(Alarm, 1, rabbit_alarm:get_alarms()) == {raised}
                    orelse begin timer:sleep(10), Wait() end
            end)()"
        ))
        .await;
    }

    fn assert_private(&self) {
        assert!(!self.shared, "other tests are using this broker: take `Broker::exclusive()`");
    }

    async fn control(&self, verb: &str, arguments: &[&str]) -> String {
        let mut command = self.node.folder.command(verb);
        command.args(arguments);
        off_the_runtime(move || output_of(&mut command)).await
    }
}

pub(super) fn guest_url(address: SocketAddr) -> String {
    format!("amqp://guest:guest@{address}")
}
