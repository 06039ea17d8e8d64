"""What a file in this package can say about a framework. Every field but the first three is optional.

A pattern is a regular expression, and an empty one matches nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from grpo_trace.frameworks.settings import Settings


class Programs(NamedTuple):
    """Its processes. A pattern is searched in a process's script or module, or else in its executable."""

    commands: tuple[str, ...] = ()
    """The console scripts that it installs."""
    launcher: str = ""
    """Starts ranks, and is no rank itself."""
    trainer: str = ""
    """Trains, so it is rank 0 where no launcher started it."""
    server: str = ""
    """Serves rollouts."""
    rollout_route: str = ""
    """The end of the URL at which that server generates. Plain text."""
    worker: str = ""
    """The title that a helper process gives itself."""
    runtime_worker: str = ""
    """The program or title of a process that runs actors or tasks. It is no rank until it says so."""
    runtime_daemon: str = ""
    """The command of a process that runs the cluster itself."""
    actor_role: str = ""
    """Captures an actor's worker group, or else its class, from the title of its process."""
    role_variable: str = ""
    """Names a rank's worker group."""
    variables: tuple[str, ...] = ()
    """The prefixes of its environment variables."""


class NodeFlags(NamedTuple):
    """The flags by which a launcher is told of the job's nodes, with `_` for `-`."""

    launcher: str
    nodes: str
    node_rank: str
    host: str
    port: str


class Frames(NamedTuple):
    """Its code on a stack. A pattern is searched in `FILE FUNCTION`."""

    clone: str = ""
    """Its files where it runs from a clone and not from site-packages. Searched in `FILE` alone."""
    launcher: str = ""
    """Starts ranks and waits for them."""
    collective: str = ""
    """A collective of its own, outside torch's process groups."""
    work_queue: str = ""
    """A wait for a worker or for work, although it matches `collective`."""
    collective_wrapper: str = ""
    """Its layer over torch's collectives."""
    spins_for_peers: str = ""
    """Where its ranks spin while they wait for each other outside any collective."""
    rollout_client: str = ""
    """Its client of a rollout server."""
    weight_group_setup: str = ""
    """The client's call that forms the group which carries the weights."""
    rollout_request: str = ""
    """The client's calls that have nothing to do with weights."""
    idle_actor: str = ""
    """The innermost frame of an actor that has no call open."""
    actor_call: str = ""
    """Runs an actor's method."""
    remote_wait: str = ""
    """The innermost frame of a wait for a remote call's result."""
    remote_queue: str = ""
    """Its queue between actors, whose calls wait for whoever puts or gets an item."""


class RuntimeNode(NamedTuple):
    """A node of a runtime's cluster, from outside."""

    script: str
    """A file of this package that prints a `ClusterState`, in the job's own Python."""
    node_program: str
    """The end of the path of the process that starts a node's workers."""
    python_option: str
    address_option: str
    node_option: str
    """Three of that process's options: its workers' command, the cluster's address and the node's id."""
    log_option: str
    driver_log: str
    """The option that names its folder of logs, and `Cluster.driver_log`."""
    worker_title: str
    own_workers: str
    """A pattern for the titles of workers that have nothing to run, or that serve the runtime itself."""
    job_variable: str


class Log(NamedTuple):
    """Its lines in a console log, for `explain`."""

    tag: str = ""
    """Text that stands in each line of its logger. The patterns down to `plugins_imported` apply to those lines."""
    version: str = ""
    """Captures its version."""
    ranks: str = ""
    """Captures the rank, the local rank, the world size and the local world size."""
    settings: str = ""
    """Begins the list of its settings, each as `name=value`."""
    server_connected: str = ""
    download_begins: str = ""
    download_ends: str = ""
    plugins_imported: str = ""
    command: str = ""
    """Text before the command line that it prints, which ends at a backtick."""
    training_command: str = ""
    """Matches such a command if it trains."""
    finished: str = ""
    """Text that it logs when a command has ended well."""
    restart_signs: tuple[str, ...] = ()
    """Other text that shows that it has started again."""
    milestones: Mapping[str, tuple[str, ...]] = {}
    """By stage of the start-up, text that is logged last before that stage."""
    bar: str = ""
    """The label of its progress bar for training."""
    metric_names: Mapping[str, str] = {}
    """By its name for a metric, the name in `sources.logs.rows`. Of several for one metric, the first is preferred."""
    evaluation_score: str = ""
    """Matches the name of an evaluation's score, and captures its dataset."""
    engine_ready: tuple[str, ...] = ()
    """Text that shows that a rollout engine's start-up is over."""
    waiting: str = ""
    """Text that it logs when a wait has lasted unusually long."""
    save_tag: str = ""
    """Text before the path of a checkpoint that it saves."""
    save: str = ""
    """Captures that path, and the step in it."""
    overflow_tag: str = ""
    """Text that stands in each line that `overflow` matches."""
    overflow: str = ""
    """Captures the loss scale before and after a step that overflowed."""
    passed_on: str = ""
    """Matches an error that only says that another process has failed."""
    wraps: str = ""
    """Matches the type of an error that is followed by the frames and the error of another process."""
    error_detail: str = ""
    """Matches a further line of an error's message."""
    worker_died: str = ""
    """Matches an error that says that a worker process is gone."""
    worker_name: str = ""
    """Captures that worker's name."""


class Remedy(NamedTuple):
    """The flags to change after a death. Each field is a list with `, ` between its items."""

    lower: str = ""
    higher: str = ""
    add: str = ""


class Remedies(NamedTuple):
    by_cause: Mapping[str, Remedy]
    program: str = ""
    """For one of its programs that has flags of its own. Searched in the trainer's class and the traceback's files."""


class ConfigForm(NamedTuple):
    """One way to give a trainer's command a file of settings."""

    flag: str = ""
    """Empty if the file is the first word after the subcommand."""
    only_with: str = ""
    """Another flag."""
    versions: str = ""
    """The releases that read it, as a version specifier."""
    wins: bool = False
    """Over the command line."""
    variables: str = ""
    """The key of the environment variables that it sets."""
    section: str = ""
    """The key of the settings that only the training ranks get."""


class Flags(NamedTuple):
    """A trainer's settings."""

    script: str = ""
    """Matches a script or module that takes the trainer's flags, as its commands do."""
    implied: Mapping[str, Mapping[str, str]] = {}
    """By subcommand, the settings that it stands for."""
    version: str = ""
    """The setting in which a saved run holds the trainer's version."""
    shape_training: str = ""
    """Matches the settings that ranks must agree on, beside those that most trainers have."""
    for_cost: Mapping[str, str] = {}
    """By topic of the report's advice on cost, the flags to look at."""
    remedies: tuple[Remedies, ...] = ()
    """The first whose program matches is used, so the one without a program comes last."""
    example: str = ""
    """A command, for a usage message."""
    config_forms: tuple[ConfigForm, ...] = ()
    """The first that fits is used."""


class MainSettings(NamedTuple):
    """The settings that describe a run. Each field has names with spaces between; of the first three, one counts."""

    model: str = ""
    dataset: str = ""
    output_dir: str = ""
    others: str = ""
    launch_folder: str = ""
    """Matches the end of the output folder that it adds at each launch."""


class KnownFault(NamedTuple):
    """A bug in some releases. Its sentences have the keys `known_fault.NAME`, with `.why` and `.advice`."""

    name: str
    first: str
    fixed: str
    severity: Literal["info", "warning"]
    """`info` where it strikes only on some data, since a healthy run gets no alarm."""
    source: str
    reached_by: Callable[[Settings], str]
    """The flags that lead to it; empty where these settings do not."""


class Cluster(NamedTuple):
    """A runtime's cluster, which outlives its jobs."""

    driver_log: str = "(?!)"
    """Captures `job` and `pid` from the name of the log file that each driver holds open."""
    own_program: str = "(?!)"
    """The cluster's own programs, some of which connect as drivers."""
    submission_of: Callable[[Mapping[str, str]], str] = lambda environment: ""
    """The id under which a driver was submitted."""
    submission_log: str = ""
    """Formats that id as the name of the file that gets the driver's output."""
    run_name: Callable[[str, str], str] = lambda cluster, job: job
    """From the cluster's name and the job's id. Letters, digits and hyphens."""


class Framework(NamedTuple):
    package: str
    """As it is imported."""
    distribution: str
    """As it is installed."""
    kind: Literal["trainer", "engine", "library", "runtime"]
    """A finding may name a line of the first three. A runtime only carries calls."""
    programs: Programs = Programs()
    node_flags: NodeFlags | None = None
    frames: Frames = Frames()
    log: Log = Log()
    flags: Flags = Flags()
    main_settings: MainSettings = MainSettings()
    checked_hooks: Callable[[str, Sequence[str]], bool] = lambda module, command: True
    """Whether `doctor` imports this module of its hook table, for this command. It imports no engine."""
    checkpoint_folder: str = "{output_dir}/checkpoint-{step}"
    """Where a trainer saves a step. The default is that of transformers' `Trainer`."""
    known_faults: tuple[KnownFault, ...] = ()
    error_causes: Mapping[str, tuple[str, ...]] = {}
    """Its rows of the table in `diagnosis.error_causes`: by cause of death, the wordings that show it."""
    cluster: Cluster = Cluster()
