"""Is the job healthy, and where does its step go?"""

from dashboards.generator.board import Board
from dashboards.generator.findings import findings_table
from dashboards.generator.panels import figure, lines, named, stacked
from dashboards.generator.queries import Query, across_ranks, by_rank, highest, series

_OWN, _WAITED = series("phase_last_own_seconds"), series("phase_last_waited_seconds")
_SERVER, _SERVER_NAME = "server_address, server_port", "{{server_address}}:{{server_port}}"
_NODE = "{{grpo_node}}"
_STALL = 'grpo_finding_kind="stall"'


def _any_open(severity: str, *matchers: str) -> str:
    return "sgn(max(" + series("findings_open", f'grpo_finding_severity="{severity}"', *matchers) + "))"


def _per_request(name: str) -> str:
    amount, requests = (
        f"sum by ({_SERVER}) (rate({series(each)}[$__rate_interval]))" for each in (name, "requests_total")
    )
    return f"{amount} / ({requests} > 0)"


_HEALTH = (
    figure(
        "Health",
        "The most severe open finding. Slow: a rank is waiting, but not long enough for an alarm.",
        "none",
        f"(3 * {_any_open('critical')} > 0) or (2 * {_any_open('warning')} > 0) or {_any_open('info', _STALL)}",
    ).mappings([named([("No alarm", "green"), ("Slow", "yellow"), ("Warning", "orange"), ("Critical", "red")])]),
    figure(
        "Job",
        "Unheard: no agent answers, and no scrape saw the job end. Scrapes over 10 s apart can miss that.",
        "none",
        f"min({series('job_ended')}) or 2 - min(last_over_time({series('job_ended')}[$__range]))",
    ).mappings([named([("Running", "green"), ("Ended", "text"), ("Unheard", "red")])]),
    figure("Step", "Of the rank that is furthest behind.", "none", f"min({series('rank_step')})"),
    figure(
        "Progress",
        "Of the steps that the trainer means to take.",
        "percentunit",
        f"min({series('rank_step')}) / max({series('steps_planned')})",
    ),
    figure(
        "Last step", "From its first rank's start to its last rank's end.", "s", f"max({series('step_last_seconds')})"
    ),
    figure(
        "Waiting",
        "The share of the last step that ranks waited for each other.",
        "percentunit",
        f"sum({_WAITED}) / (sum({_OWN}) + sum({_WAITED}))",
    ),
    figure("Ranks", "That are being watched.", "none", f"count({by_rank('rank_silence_seconds')})"),
    figure("Longest silence", "Since a rank last made progress.", "s", f"max({series('rank_silence_seconds')})"),
)

_STEP = (
    stacked(
        "Where the step goes",
        "The last step, as a mean over the ranks: their own work in each phase, and all their waits for each other.",
        "s",
        Query(f"avg by (grpo_phase) ({_OWN})", "{{grpo_phase}}"),
        Query(f"avg(sum by (grpo_role, grpo_rank, instance) ({_WAITED}))", "waiting for other ranks"),
    ),
    stacked(
        "Where ranks wait",
        "The phases in which they waited for each other in the last step. The cause is in that phase or just before.",
        "s",
        Query(f"avg by (grpo_phase) ({_WAITED}) > 0", "{{grpo_phase}}"),
    ),
    lines("Step time", "Without steps that hung.", "s", Query(f"max({series('step_last_seconds')})", "step")).min(0),
)

_ROLLOUT = (
    lines(
        "Generation speed",
        "Tokens a second on a rank, in its last rollout.",
        "short",
        *across_ranks(series("rollout_speed")),
    ),
    lines(
        "Engine phases",
        "The slowest rank's time in its last step. With vLLM, `offload` includes the engine's sleep and wake.",
        "s",
        Query(
            "max by (grpo_phase) ("
            + series("phase_last_own_seconds", 'grpo_phase=~"rollout|weight_sync|offload"')
            + ")",
            "{{grpo_phase}}",
        ),
    ),
)

_SERVERS = (
    lines(
        "Server latency",
        "Of scorers, the rollout server and all else that ranks call. A request counts when its step ends.",
        "s",
        Query(_per_request("request_time_seconds_total"), f"{_SERVER_NAME} mean"),
        Query(f"max by ({_SERVER}) ({series('request_longest_seconds')})", f"{_SERVER_NAME} slowest"),
    ).span_nulls(True),
    lines(
        "Failed requests",
        "The share that raised, or got a status of 400 or more.",
        "percentunit",
        Query(_per_request("request_errors_total"), _SERVER_NAME),
    )
    .span_nulls(True)
    .min(0),
    lines(
        "Reward functions",
        "The slowest rank's time in each, in its last step.",
        "s",
        Query(f"max by (grpo_reward_name) ({series('reward_time_seconds')})", "{{grpo_reward_name}}"),
    ),
)

_AGENTS = (
    lines(
        "Agents",
        "Where these differ, some nodes judge only their own ranks.",
        "none",
        Query(f"count(max by (grpo_node) ({series('agent_hub_connected')}))", "running"),
        Query(f"sum(max by (grpo_node) ({series('agent_hub_connected')}))", "connected to the hub"),
    ).min(0),
    lines(
        "Agents' trouble",
        "Totals over all nodes. All are 0 when grpo-trace itself is well.",
        "none",
        Query(f"sum({series('agent_sidecar_restarts_total')})", "sidecar restarts"),
        Query(f"sum({series('agent_reports_waiting')})", "reports held for the hub"),
        Query(f"sum({series('agent_reports_dropped_total')})", "reports dropped"),
        Query(f"sum by (grpo_signal) ({series('export_dropped_total')})", "dropped from {{grpo_signal}}"),
    ).min(0),
    lines(
        "Agents' CPU",
        "As a share of one core, without the sidecars.",
        "percentunit",
        Query(highest(f"max by (grpo_node) (rate({series('agent_cpu_time_seconds_total')}[$__rate_interval]))"), _NODE),
    ),
    lines(
        "Agents' memory", "Without the sidecars.", "bytes", Query(highest(series("agent_memory_usage_bytes")), _NODE)
    ),
)

BOARD = Board(
    "overview",
    "overview",
    "Is the job healthy, and where does its step go?",
    [
        _HEALTH,
        [findings_table()],
        "The step",
        _STEP,
        "Rollouts and vLLM",
        _ROLLOUT,
        "Scorers and servers",
        _SERVERS,
        "grpo-trace itself",
        _AGENTS,
    ],
)
