# The alert rules, for the Prometheus Operator. Under `spec` stands dashboards/prometheus/alerts.yml.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: grpo-trace
  labels:
    release: kube-prometheus-stack # as in pod-monitor.yaml
spec:
  # Whether a job is stalled, diverges or learns nothing is judged by grpo-trace, from more than metrics show.
  # These rules pass its findings on, and watch grpo-trace itself. alerts_test.yml holds their tests.
  # Each window holds at least three scrapes at Prometheus's default interval of 1 min.
  groups:
    - name: grpo-trace-findings
      rules:
        # A crash is in the job's last scrape alone, hence the window. Every node has the finding, hence the `by`.
        - alert: GrpoCriticalFinding
          expr: |
            group by (grpo_job_id, grpo_finding_id, grpo_finding_cause, grpo_role, grpo_finding_ranks, grpo_trace_id) (
              last_over_time(grpo_finding_time_seconds{grpo_finding_severity="critical", grpo_finding_status="open"}[5m])
            )
            unless on (grpo_job_id, grpo_finding_id)
              last_over_time(grpo_finding_time_seconds{grpo_finding_status="resolved"}[5m])
          labels:
            severity: critical
          annotations: &finding
            summary: >-
              Job {{ $labels.grpo_job_id }}: {{ $labels.grpo_finding_cause }}
              {{- with $labels.grpo_role }}, role {{ . }}{{ end }}
              {{- with $labels.grpo_finding_ranks }}, rank {{ . }}{{ end }}
            description: Run grpo-trace report for the evidence and the advice. The trace is {{ $labels.grpo_trace_id }}.

        - alert: GrpoWarningFinding
          expr: |
            group by (grpo_job_id, grpo_finding_id, grpo_finding_cause, grpo_role, grpo_finding_ranks, grpo_trace_id) (
              last_over_time(grpo_finding_time_seconds{grpo_finding_severity="warning", grpo_finding_status="open"}[5m])
            )
            unless on (grpo_job_id, grpo_finding_id) (
              last_over_time(grpo_finding_time_seconds{grpo_finding_status="resolved"}[5m])
              or last_over_time(grpo_finding_time_seconds{grpo_finding_severity="critical"}[5m])
            )
          labels:
            severity: warning
          annotations: *finding

    - name: grpo-trace-agents
      rules:
        # An agent waits 10 s at most for a last scrape, so a slower Prometheus may never see the job end. This is 1 while
        # the scrapes are that slow, and the job is in its last step or will be within 2 min.
        - record: grpo_job:may_end_unseen
          expr: |
            (
              max by (grpo_job_id) ((grpo_rank_step + 120 * deriv(grpo_rank_step[5m])) or grpo_rank_step)
              >= bool max by (grpo_job_id) (grpo_steps_planned)
            )
            * (max by (grpo_job_id) (count_over_time(grpo_job_ended[2m])) < bool 11)

        # Not `up == 0`, which every job's end would raise, and which misses an agent that answers but is stuck,
        # or a collector that repeats a dead agent's last values.
        - alert: GrpoAgentSilent
          expr: |
            max by (grpo_job_id, grpo_node) (last_over_time(grpo_job_ended[1h])) == 0
            unless on (grpo_job_id, grpo_node) changes(grpo_agent_records_total[3m]) > 0
            unless on (grpo_job_id) (
              last_over_time(grpo_job:may_end_unseen[2h]) == 1 unless on (grpo_job_id) grpo_job_ended == 0
            )
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: "Job {{ $labels.grpo_job_id }}: the agent on {{ $labels.grpo_node }} has gone silent"
            description: It did not say that the job had ended. The node may be down or cut off, or the job was killed.

        # A collector repeats for a while what an agent said before the hub had named its job, hence the `and`.
        - alert: GrpoHubUnreachable
          expr: |
            count by (grpo_job_id) (
              min by (grpo_job_id, grpo_node) (grpo_agent_hub_connected) == 0
              and on (grpo_job_id, grpo_node) changes(grpo_agent_records_total[3m]) > 0
            )
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: "Job {{ $labels.grpo_job_id }}: nodes that cannot reach the hub: {{ $value }}"
            description: Training goes on, but those nodes judge only their own ranks. Check the hub's port and the token.

        # Not `increase`, which extrapolates two restarts between few scrapes to three.
        - alert: GrpoSidecarsKeepDying
          expr: |
            max by (grpo_job_id, grpo_node) (
              grpo_agent_sidecar_restarts_total - min_over_time(grpo_agent_sidecar_restarts_total[15m])
            ) >= 3
          labels:
            severity: warning
          annotations:
            summary: "Job {{ $labels.grpo_job_id }}: sidecars on {{ $labels.grpo_node }} keep dying"
            description: Training goes on, but a rank may go unwatched. grpo-trace report lists the reasons.

        - alert: GrpoTelemetryLost
          expr: |
            group by (grpo_job_id) (
              rate(grpo_export_dropped_total[5m]) > 0 or rate(grpo_agent_reports_dropped_total[5m]) > 0
            )
          for: 10m
          labels:
            severity: info
          annotations:
            summary: "Job {{ $labels.grpo_job_id }}: grpo-trace keeps dropping spans or reports"
            description: The job's standard error has the reason. grpo-trace export can send a stored run later.
