//! A TCP connection between two programs that a test can cut.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

#[derive(Clone)]
pub struct Link {
    pub port: u16,
    target: Arc<Mutex<String>>,
    is_cut: Arc<AtomicBool>,
}

impl Link {
    /// It leads nowhere until it is pointed somewhere.
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let link = Self {
            port: listener.local_addr().unwrap().port(),
            target: Arc::default(),
            is_cut: Arc::default(),
        };
        let own = link.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let port = own.target.lock().unwrap().parse::<u16>();
                let Some(far) =
                    port.ok().and_then(|port| TcpStream::connect(("127.0.0.1", port)).ok())
                else {
                    continue;
                };
                own.pump(near.try_clone().unwrap(), far.try_clone().unwrap());
                own.pump(far, near);
            }
        });
        link
    }

    pub fn point_to(&self, port: &str) {
        *self.target.lock().unwrap() = port.to_owned();
    }

    /// A cut link goes silent and then delivers late, as a partition does. It does not hang up.
    pub fn set_cut(&self, is_cut: bool) {
        self.is_cut.store(is_cut, Ordering::Relaxed);
    }

    fn pump(&self, mut from: TcpStream, mut to: TcpStream) {
        let is_cut = self.is_cut.clone();
        let _ = to.set_nodelay(true);
        thread::spawn(move || {
            let mut buffer = vec![0; 64 * 1024];
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                while is_cut.load(Ordering::Relaxed) {
                    thread::sleep(Duration::from_millis(50));
                }
                if to.write_all(&buffer[..length]).is_err() {
                    break;
                }
            }
            let _ = to.shutdown(Shutdown::Both);
        });
    }
}
