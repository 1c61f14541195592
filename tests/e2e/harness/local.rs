//! A user's account with no setting at all, and so with a local stack.

use std::{env, ffi::OsString, fs, path::PathBuf, process::Command};

use tempfile::TempDir;

use super::{Ran, process::clean_command, program, run, tool};

pub struct Account {
    home: TempDir,
    path: OsString,
}

impl Account {
    pub fn new(has_nats_server: bool) -> Self {
        let home = TempDir::new().unwrap();
        fs::create_dir(home.path().join("work")).unwrap();
        let programs = PathBuf::from(program("ebb").get_program()).with_file_name("");
        let system = env::split_paths(&env::var_os("PATH").unwrap())
            .filter(|folder| !folder.join("nats-server").exists())
            .collect::<Vec<_>>();
        let folders =
            [programs].into_iter().chain(has_nats_server.then(|| tool("bin"))).chain(system);
        Self { home, path: env::join_paths(folders).unwrap() }
    }

    pub fn folder(&self) -> PathBuf {
        self.home.path().join("work")
    }

    pub fn data(&self) -> PathBuf {
        self.home.path().join("my data/ebb")
    }

    pub fn shell(&self, script: &str) -> Command {
        let mut command = clean_command("bash");
        command.args(["-euo", "pipefail", "-c", script]).current_dir(self.folder());
        command.env("PATH", &self.path).env("XDG_DATA_HOME", self.data().parent().unwrap());
        command
    }

    #[track_caller]
    pub fn exits(&self, code: i32, script: &str) -> Ran {
        run(&mut self.shell(script)).exits(code)
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        if run(&mut self.shell("ebb local status --json")).json()["running"] == false {
            return;
        }
        run(&mut self.shell("for name in $(ebb list | tail -n +2 | cut -d ' ' -f 1); do ebb cancel $name; done; ebb local stop"));
    }
}
