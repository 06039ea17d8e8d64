"""Scorers, rollout servers and rollouts."""

TEMPLATES = {
    "service.scorer": "its scorer",
    "service.rollout_server": "the rollout server",
    "service.download": "a download",
    "service.server": "a server",
    "request.summary": "{ranks:ranks} {ranks:has|have} waited {silence:duration} for {service}",
    "request.no_timeout": "{endpoint} was sent and has no reply and no timeout.",
    "request.timeout": "{endpoint} was sent and has no reply; its timeout is {timeout:duration}.",
    "request.unsent": "{endpoint} has not been sent: it waits for a connection.",
    "request.connecting": "{endpoint} has not been sent: {peer} does not answer the attempt to connect.",
    "request.body": "The reply from {peer} began, and then no more data came.",
    "request.others": "{count:,} requests are in flight.",
    "request.proxy": "The connection goes to {peer}, so a proxy lies in between.",
    "request.history": "Its last {count:,} {count:reply|replies} took {longest:duration} at most.",
    "request.first": "No earlier step had a reply from it.",
    "port.accepts": "The port accepts connections.",
    "port.refuses": "The port refuses connections.",
    "port.silent": "The port does not answer.",
    "port.unresolved": "The host's name does not resolve.",
    "request.look_scorer": "Look at the scorer's log at {time:clock}.",
    "request.look_server": "Look at that server's log at {time:clock}.",
    "request.look_rollout_server": (
        "Look at the rollout server's log at {time:clock}. Put grpo-trace in front of it too, to see its side."
    ),
    "request.look_download": (
        "It stopped at {time:clock}. Check the network and the proxy or mirror, or download ahead and pass a local "
        "path."
    ),
    "request.mend_server": "Mend or restart the rollout server; begin with its process {pid}.",
    "request.check_route": (
        "Check the address, the firewall and NO_PROXY, and that earlier replies are read and closed."
    ),
    "request.add_timeout": "Pass timeout= to this call.",
    "retry.summary": "{ranks:ranks} {ranks:has|have} been retrying {service} for {silence:duration}",
    "retry.why": "{endpoint} has failed on every try for {age:duration}: {outcomes}.",
    "retry.limited": "The server is limiting the rate: send fewer requests at once, or raise the quota.",
    "retry.errors": "Look for these errors in the server's log.",
    "retry.unreachable": "Check that the server is up, and that its host and port are right.",
    "retry.bound": "Limit the retries, so that the job fails instead of hanging.",
    "sync.summary": "{ranks:ranks} {ranks:has|have} waited {silence:duration} to send weights to the rollout engine",
    "sync.forming": "The server answered, but the weight-sync group has not formed (init_communicator).",
    "sync.sending": "The weights are being sent ({call}), and the engine's side does not finish.",
    "sync.check_group": (
        "Look for its worker's error in the server's log. Check that --vllm_server_group_port is free and reachable, "
        "and that server and trainer use different GPUs."
    ),
    "sync.check_worker": (
        "Look for its worker's error in the engine's log: a wrong weight name or a lack of memory is usual."
    ),
    "producer.rollout": "{ranks:ranks} {ranks:has|have} waited {silence:duration} for a background rollout that failed",
    "producer.thread": "{ranks:ranks} {ranks:has|have} waited {silence:duration} since a background thread failed",
    "producer.why": "It raised {type} {age:duration} ago at {site}: {text:excerpt}.",
    "producer.advice": "Mend that error and restart: nothing passes it on to the thread that waits.",
    "turns.summary": "{ranks:ranks} {ranks:has|have} taken {turns:,} turns in one rollout",
    "turns.why": "No earlier step took more than {usual:,}. Tokens still come, but it has gone on for {age:duration}.",
    "turns.advice": "Set --max_turns, and make sure that the scheduler's check_finished obeys it.",
}
