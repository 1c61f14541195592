//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use protocol::{EnvironmentName, Period, PlanId, RunId, StackName};
use store::BrokerSettings;

/// Brings Terraform and OpenTofu environments up and down.
#[derive(Parser)]
#[command(name = "ebb", version, after_help = EXIT_CODES)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print data as JSON
    #[arg(long, global = true, help_heading = "Output")]
    pub json: bool,
    /// Also show the engine's own lines
    #[arg(short, long, global = true, help_heading = "Output")]
    pub verbose: bool,
    #[command(flatten)]
    pub broker: BrokerSettings,
}

const EXIT_CODES: &str = "Exit codes:
  0  done
  1  failed, or bad input or usage
  2  there are changes (with --detailed-exitcode)
  3  a plan awaits approval
  4  cancelled, superseded, or refused as stale or out of order";

#[derive(Subcommand)]
pub enum Command {
    /// Create or update an environment
    #[command(after_help = "Example:\n  ebb up pr-42 infra --var release=v2 --ttl 8h")]
    Up(Up),
    /// Save a plan, and change nothing
    Plan(Plan),
    /// Apply exactly a saved plan
    Apply {
        #[command(flatten)]
        run: Run,
        /// The id that `ebb plan` or `ebb up` printed
        #[arg(long, value_name = "ID")]
        plan: PlanId,
    },
    /// Stop the run in progress, and keep what exists
    Cancel(Run),
    /// Stop whatever runs, then destroy every stack, dependents first
    Destroy(Destroy),
    /// Import resources that a dead step created and no state holds
    Recover {
        #[command(flatten)]
        run: Run,
        /// Stop tracking a resource that you have dealt with: ADDRESS or STACK:ADDRESS
        #[arg(long, value_name = "ADDRESS")]
        forget: Vec<String>,
    },
    /// Look for changes made outside ebb
    Drift {
        #[command(flatten)]
        run: Run,
        /// Exit with 2 if anything has drifted
        #[arg(long)]
        detailed_exitcode: bool,
    },
    /// Start an environment's TTL again, or keep it for good
    Extend {
        #[command(flatten)]
        run: Run,
        /// How long it lives from now
        #[arg(
            long,
            value_name = "DURATION",
            required_unless_present = "keep",
            conflicts_with = "keep"
        )]
        ttl: Option<Period>,
        /// Never expire it
        #[arg(long)]
        keep: bool,
    },
    /// Show an environment
    Status(Target),
    /// List the environments that are not destroyed
    List {
        /// Only those with this label
        #[arg(long, value_name = "K=V", value_parser = pair)]
        label: Vec<(String, String)>,
    },
    /// Print outputs; a sensitive one only by name
    Output {
        #[command(flatten)]
        target: Target,
        #[arg(value_name = "STACK.OUTPUT")]
        name: Option<String>,
        /// Print a string without quotes or a line break
        #[arg(long, requires = "name", conflicts_with = "json")]
        raw: bool,
    },
    /// Print a run's logs
    Logs(Logs),
    /// Show what a saved plan would do
    Show {
        #[command(flatten)]
        target: Target,
        /// By default, the newest
        #[arg(long, value_name = "ID")]
        plan: Option<PlanId>,
        #[arg(long, default_value = "text")]
        format: DiffFormat,
    },
    /// List an environment's runs, each with its cause
    History(Target),
    /// Read, replace or list versions of a stack's managed state
    #[command(subcommand)]
    State(State),
    /// Check a manifest and its source
    Validate {
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Show how a manifest's stacks depend on each other
    Graph {
        #[arg(default_value = ".")]
        dir: PathBuf,
        #[arg(long, default_value = "text")]
        format: GraphFormat,
    },
    /// Ask for the destroys that are due, and remove what is past its retention
    Gc {
        /// Only say what would go, and why
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        settings: gc::Settings,
    },
    /// Create the streams; safe to repeat
    Setup {
        /// Copies of each stream; 1 for a new installation
        #[arg(long, env = "EBB_REPLICAS", value_name = "N", value_parser = clap::value_parser!(u8).range(1..=5))]
        replicas: Option<u8>,
    },
    /// Print the JSON Schema of the manifest, a request or an event
    Schema { name: SchemaName },
}

#[derive(Args)]
pub struct Target {
    /// The environment. Any other text than a valid name, such as a branch's, becomes a slug
    #[arg(value_name = "ENV", value_parser = EnvironmentName::slug)]
    pub environment: EnvironmentName,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub target: Target,
    /// Return once the request is accepted
    #[arg(long)]
    pub no_wait: bool,
    /// Name the request; a repeat of the name is the same request
    #[arg(long, value_name = "ID", value_parser = request_id)]
    pub id: Option<String>,
}

#[derive(Args)]
pub struct Source {
    /// The folder of ebb.yaml, or of one root module [default: .]
    #[arg(conflicts_with = "git")]
    pub dir: Option<PathBuf>,
    /// Have a worker fetch the source from this repository
    #[arg(long, value_name = "URL")]
    pub git: Option<String>,
    /// The branch, tag or commit to fetch
    #[arg(long = "ref", value_name = "REF", requires = "git")]
    pub reference: Option<String>,
    /// The manifest's folder within the repository
    #[arg(long, requires = "git")]
    pub path: Option<String>,
    /// Set a variable, as the engine's -var does
    #[arg(long, value_name = "K=V", value_parser = pair)]
    pub var: Vec<(String, String)>,
    /// Read variables from a .tfvars or .json file
    #[arg(long, value_name = "FILE")]
    pub var_file: Vec<PathBuf>,
    /// Take over state that is already in a stack's own backend
    #[arg(long)]
    pub adopt: bool,
}

#[derive(Args)]
pub struct Up {
    #[command(flatten)]
    pub run: Run,
    #[command(flatten)]
    pub source: Source,
    /// Set a label; an empty value removes it
    #[arg(long, value_name = "K=V", value_parser = pair)]
    pub label: Vec<(String, String)>,
    /// Destroy the environment this long after its last up
    #[arg(long, value_name = "DURATION")]
    pub ttl: Option<Period>,
    /// Spare it from expiry and from its group; --keep=false undoes that
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub keep: Option<bool>,
    /// The newest environment of a group destroys the others
    #[arg(long)]
    pub group: Option<String>,
    /// Refuse this up if a request with a later order has come
    #[arg(long, value_name = "N")]
    pub order: Option<u64>,
    /// Forget the highest order seen
    #[arg(long)]
    pub reset_order: bool,
    /// Plan unchanged stacks too
    #[arg(long)]
    pub force: bool,
    /// Destroy stacks that the source no longer has
    #[arg(long)]
    pub prune: bool,
}

#[derive(Args)]
pub struct Plan {
    #[command(flatten)]
    pub run: Run,
    #[command(flatten)]
    pub source: Source,
    /// Make stale only earlier plans with the same key, such as a pull request's number
    #[arg(long, value_name = "KEY")]
    pub change: Option<String>,
    /// Plan the environment's destruction, from its snapshots
    #[arg(long, conflicts_with_all = ["git", "var", "var_file"])]
    pub destroy: bool,
    /// Exit with 2 if there are changes
    #[arg(long)]
    pub detailed_exitcode: bool,
}

#[derive(Args)]
pub struct Destroy {
    #[command(flatten)]
    pub run: Run,
    /// Refuse ups with this order or an earlier one
    #[arg(long, value_name = "N")]
    pub order: Option<u64>,
    /// Destroy with mended code; the values still come from the snapshots
    #[arg(long, value_name = "DIR")]
    pub source: Option<PathBuf>,
    /// Use this image in place of the pinned ones
    #[arg(long)]
    pub image: Option<String>,
    /// After a failure, still destroy the stacks that the failed one does not depend on
    #[arg(long)]
    pub keep_going: bool,
    /// Run no before_destroy or after_destroy hook
    #[arg(long)]
    pub skip_hooks: bool,
    /// Wait for no proof that running steps have ended
    #[arg(long)]
    pub assume_stopped: bool,
    /// Give a stack up, and leave its resources
    #[arg(long, value_name = "STACK")]
    pub abandon: Vec<StackName>,
}

#[derive(Args)]
pub struct Logs {
    #[command(flatten)]
    pub target: Target,
    /// Only this stack's
    #[arg(long)]
    pub stack: Option<StackName>,
    /// By default, the latest
    #[arg(long, value_name = "ID")]
    pub run: Option<RunId>,
    /// Go on until the run ends
    #[arg(short, long)]
    pub follow: bool,
}

#[derive(Args)]
pub struct StackTarget {
    #[command(flatten)]
    pub target: Target,
    pub stack: StackName,
}

#[derive(Subcommand)]
pub enum State {
    /// Print the state, secrets and all
    Pull {
        #[command(flatten)]
        of: StackTarget,
        /// An earlier version, from `ebb state history`
        #[arg(long, value_name = "N")]
        version: Option<u64>,
    },
    /// Bring existing state in, or roll back to an earlier version
    #[command(
        after_help = "Example:\n  ebb state pull prod app --version 7 | ebb state push prod app"
    )]
    Push {
        #[command(flatten)]
        of: StackTarget,
        /// By default, standard input
        file: Option<PathBuf>,
        /// Replace state of another lineage
        #[arg(long)]
        force: bool,
    },
    /// List the versions that are kept
    History(StackTarget),
}

#[derive(Clone, Copy, ValueEnum)]
pub enum DiffFormat {
    Text,
    Markdown,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum GraphFormat {
    Text,
    Dot,
    Mermaid,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum SchemaName {
    Manifest,
    Up,
    Plan,
    Apply,
    Cancel,
    Destroy,
    Drift,
    Extend,
    Recover,
    Event,
    Status,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write it as KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn request_id(text: &str) -> Result<String, String> {
    let limit = protocol::limits::SHORT_TEXT;
    (1..=limit)
        .contains(&text.len())
        .then(|| text.to_owned())
        .ok_or(format!("an id has 1 to {limit} bytes"))
}
