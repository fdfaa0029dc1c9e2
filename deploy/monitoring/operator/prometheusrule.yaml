# The spec is ../rules.yaml, and a test keeps the two alike.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: juneau
spec:
  groups:
    - name: juneau
      rules:
        - alert: JuneauAgentDown
          # By its metrics, so that the job may have any name.
          expr: up == 0 and on (job, instance) last_over_time(juneau_ready[1d])
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: The agent at {{ $labels.instance }} does not answer.
            description: Unless it only observes, its node enforces the policy that it last had, and no Pod starts there.
        - alert: JuneauAgentNotReady
          expr: juneau_ready == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: The agent at {{ $labels.instance }} has not read its objects, or cannot list the veths.
            description: juneau-top status says why.
        - alert: JuneauBreakGlass
          expr: juneau_break_glass == 1
          labels: {severity: critical}
          annotations:
            summary: The node at {{ $labels.instance }} was opened by hand, and lets pass what policy denies.
            description: juneau-node mode enforce, on the node, closes it again.
        - alert: JuneauNodeLeftInAudit
          expr: juneau_audit_mode == 1 unless juneau_break_glass == 1 unless juneau_observe_mode == 1
          for: 1d
          labels: {severity: info}
          annotations:
            summary: The node at {{ $labels.instance }} has been in audit mode for a day.
            description: The cause is the audit label on its Node, or the agent's --audit.
        - alert: JuneauObjectsFailed
          expr: juneau_failed_objects > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Objects are not enforced as written at {{ $labels.instance }}.
            description: juneau-top status names them.
        - alert: JuneauMapNearlyFull
          expr: juneau_map_entries{map!="policy_single_port_map"} / juneau_map_max_entries > 0.9
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.map }} at {{ $labels.instance }} is {{ $value | humanizePercentage }} full."
            description: For policy_ct_map, raise the agent's --conntrack-entries.
        - alert: JuneauConntrackFull
          expr: sum without (hook, reason, verdict) (increase(juneau_verdicts_total{reason="conntrack_full"}[5m])) > 0
          labels: {severity: critical}
          annotations:
            summary: New flows at {{ $labels.instance }} get no conntrack entry.
            description: Policy may drop their replies. Raise the agent's --conntrack-entries.
        - alert: JuneauEnforcementSlow
          expr: histogram_quantile(0.9, rate(juneau_enforcement_delay_seconds_bucket[10m])) > 5
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Changes take more than 5 s to be enforced at {{ $labels.instance }}.
            description: The agent may be short of CPU.
        - alert: JuneauEventsLost
          # The other stages are a Pod over its rate, and a slow reader.
          expr: rate(juneau_events_lost_total{stage="kernel"}[5m]) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The agent at {{ $labels.instance }} falls behind its events.
            description: Enforcement and the counters are not affected.
        - alert: JuneauCollectorLosesEvents
          expr: increase(juneau_events_lost_total{stage="otlp"}[10m]) > 0
          labels: {severity: warning}
          annotations:
            summary: Events of the agent at {{ $labels.instance }} do not reach the OpenTelemetry collector.
            description: juneau-top status says why. Enforcement is not affected.
        - alert: JuneauHistoryNotSent
          expr: juneau_history_send_lag_seconds > 15 * 60
          labels: {severity: warning}
          annotations:
            summary: The history at {{ $labels.instance }} does not reach ClickHouse.
            description: juneau-top status says why. The records wait on the node.
        - alert: JuneauHistoryNotWritten
          expr: juneau_history_failing == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The history at {{ $labels.instance }} cannot be written.
            description: juneau-top status says why. Enforcement is not affected.
        - alert: JuneauFlowLogLosesLines
          expr: increase(juneau_events_lost_total{stage="flow_log"}[10m]) > 0
          labels: {severity: warning}
          annotations:
            summary: The flow log at {{ $labels.instance }} cannot be written.
            description: juneau-top status says why. Enforcement is not affected.
        - alert: JuneauRemoteClusterStale
          # Every agent reports the same age, so one alert stands for them all.
          expr: min by (job, remote) (juneau_remote_cluster_age_seconds) > 2 * 60
          for: 3m
          labels: {severity: warning}
          annotations:
            summary: The Pods of RemoteCluster {{ $labels.remote }} are not being mirrored.
            description: Its last state holds, so its new Pods match no selector and its deleted ones still do. juneau-top status says why.
