"""The name of every cause, in the groups of docs/findings.md. The supervisor loads it, and no rule."""

_NAMES = """
    call_cycle call_missing collective_deadlock collective_mismatch collective_stuck download_stalled
    endless_computation endless_turns exit_blocked file_lock_held file_lock_stale gpu_kernel_stuck lock_cycle
    plugin_import_blocked process_stopped producer_failed rank_left_early ranks_parted_ways ranks_unobserved
    rendezvous_blocked rendezvous_incomplete request_failing request_silent rollout_failed rollout_server_down
    rollout_server_silent scorer_failing scorer_silent slow_phase stale_cluster_address thread_failed transport
    uninterruptible_io unknown unschedulable weight_sync_stuck worker_blocked worker_died

    aborted aborted_in_collective bus_error cluster_start_failed collective_timeout device_assert disk_full
    engine_out_of_memory exception exit_code gpu_ecc gpu_link_error gpu_out_of_memory host_out_of_memory illegal_access
    killed kv_cache_too_small logged_error lost_peer peer_gpu_fault segfault shm_full signal stopped_by_guard
    terminated wake_up_out_of_memory watchdog_abort

    duplicate_node_rank link_cut node_count_differs node_unreachable node_vanished ranks_per_node_differ

    checkpoint_at_risk constant_reward empty_completions entropy_collapse evaluation_fell flat_reward
    gradient_explosion greedy_sampling identical_completions kl_explosion loss_near_zero misassigned_rewards
    missing_column missing_rewards no_gradient no_reward_spread optimizer_without_weights prompts_dropped
    prompts_truncated reference_differs repetitive_completions resampling_exhausted reward_collapse
    reward_error_swallowed reward_fell reward_hacking saturated_reward scorer_errors_swallowed shared_seed
    stale_rollout_weights tokens_clipped truncated_completions updates_rounded_away weights_unchanged
    wrong_reward_shape wrong_rollout_weights zero_learning_rate

    non_finite_advantage non_finite_block non_finite_gradient non_finite_logprobs non_finite_loss non_finite_reward
    non_finite_weights overflow_masked overflow_near padding_overflow ratio_overflow

    argument_mismatch bad_checkpoint check_failed data_order_mismatch faulty_version not_resumed ptrace_denied
    repeated_flag replica_drift reported step_count_mismatch traced version_mismatch

    straggler straggler_more_tokens straggler_throttled

    gpu_fragmentation gpu_memory_leak gpu_memory_outside_torch host_memory_leak offload_imbalance

    gpu_lost gpu_row_remap gpu_slowdown gpu_xid
"""

CAUSES = frozenset(_NAMES.split())
