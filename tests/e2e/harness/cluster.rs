//! Three NATS servers, with every connection to and among them on a link that can be cut.

use std::{
    fs,
    process::Command,
    time::{Duration, Instant},
};

use serde_json::Value;
use tempfile::TempDir;

use super::{Broker, Link, tool};

pub struct Cluster {
    pub nodes: Vec<Broker>,
    /// By the node that dials, then the node that listens.
    routes: Vec<Vec<Link>>,
    /// The links of each client, by node.
    clients: Vec<Vec<Link>>,
    /// What nodes tell each other as their address, so that they cannot get around the links.
    nowhere: Link,
    folder: TempDir,
}

fn three_links() -> Vec<Link> {
    (0..3).map(|_| Link::new()).collect()
}

impl Cluster {
    pub fn start() -> Self {
        let routes = (0..3).map(|_| three_links()).collect();
        let mut cluster = Self {
            nodes: Vec::new(),
            routes,
            clients: Vec::new(),
            nowhere: Link::new(),
            folder: TempDir::new().unwrap(),
        };
        for node in 0..3 {
            let broker = cluster.run_node(node);
            cluster.nodes.push(broker);
        }
        cluster.settle();
        cluster
    }

    /// The nodes that lead, or whose answers reach the leader.
    fn heard(&self) -> Vec<String> {
        let report = |node: &Broker| {
            let output = node.process.output();
            let address =
                output.split("Starting http monitor on ").nth(1).unwrap().lines().next().unwrap();
            super::http(&format!("GET http://{address}/jsz"), &[], "").json()["meta_cluster"].take()
        };
        let leaders = self.nodes.iter().map(report).filter(|meta| meta["replicas"].is_array());
        let names = |meta: Value| {
            let current =
                meta["replicas"].as_array().unwrap().iter().filter(|peer| peer["current"] == true);
            Vec::from_iter(
                current
                    .map(|peer| &peer["name"])
                    .chain([&meta["leader"]])
                    .filter_map(|name| Some(name.as_str()?.to_owned())),
            )
        };
        leaders.map(names).max_by_key(Vec::len).unwrap_or_default()
    }

    /// A node of nats-server 2.10 can lose a race as it starts, and is then mute until it starts again.
    fn settle(&mut self) {
        let (mut since, mut restarts) = (Instant::now(), 0);
        super::wait_until("every node to be heard", || {
            let heard = self.heard();
            let mute = Vec::from_iter((0..3).filter(|node| !heard.contains(&format!("n{node}"))));
            if !mute.is_empty() && since.elapsed() > Duration::from_secs(20) {
                let node = mute[restarts % mute.len()];
                self.nodes[node].process.signal("KILL");
                self.nodes[node] = self.run_node(node);
                (since, restarts) = (Instant::now(), restarts + 1);
            }
            mute.is_empty()
        });
    }

    fn run_node(&self, node: usize) -> Broker {
        let others = (0..3)
            .filter(|other| *other != node)
            .map(|other| format!("nats://127.0.0.1:{}", self.routes[node][other].port));
        let config = format!(
            "server_name: n{node}\nlisten: '127.0.0.1:-1'\nhttp: '127.0.0.1:-1'\n\
             jetstream {{ store_dir: '{}/{node}', sync_interval: always }}\n\
             cluster {{ name: ebb, listen: '127.0.0.1:-1', advertise: '127.0.0.1:{}', no_advertise: true, routes: {:?} }}",
            self.folder.path().display(),
            self.nowhere.port,
            others.collect::<Vec<_>>(),
        );
        let file = self.folder.path().join(format!("{node}.conf"));
        fs::write(&file, config).unwrap();

        let mut broker =
            Broker::run(Command::new(tool("bin/nats-server")).arg("--config").arg(file));
        let listening = broker.process.wait_for_line("Listening for route connections");
        self.routes
            .iter()
            .for_each(|links| links[node].point_to(listening.rsplit(':').next().unwrap()));
        self.clients.iter().for_each(|links| links[node].point_to(&broker.port));
        broker
    }

    /// Starts a node again that has been killed.
    pub fn restart(&mut self, node: usize) {
        self.nodes[node] = self.run_node(node);
        self.settle();
    }

    /// A client's links, and its `EBB_NATS_URL`.
    pub fn add_client(&mut self) -> (Vec<Link>, String) {
        let links = three_links();
        links.iter().zip(&self.nodes).for_each(|(link, node)| link.point_to(&node.port));
        self.clients.push(links.clone());
        let urls: Vec<_> =
            links.iter().map(|link| format!("nats://127.0.0.1:{}", link.port)).collect();
        (links, urls.join(","))
    }

    /// Parts a node from the other two. Its clients can still reach it.
    pub fn set_cut(&self, node: usize, is_cut: bool) {
        for other in 0..3 {
            self.routes[node][other].set_cut(is_cut);
            self.routes[other][node].set_cut(is_cut);
        }
    }
}
