# For promtool test rules. In each case one alert fires, for the instance "ill" alone.
rule_files: [../../../deploy/monitoring/rules.yaml]
evaluation_interval: 5m
tests:
  - name: an agent that stops answering, but no other target
    interval: 1m
    input_series:
      - {series: 'up{instance="ill",job="j"}', values: 1 0x30}
      - {series: 'juneau_ready{instance="ill",job="j"}', values: 1 stale}
      - {series: 'up{instance="well",job="j"}', values: 1x31}
      - {series: 'juneau_ready{instance="well",job="j"}', values: 1x31}
      - {series: 'up{instance="other",job="j"}', values: 0x31}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="JuneauAgentDown",alertstate="firing",instance="ill",job="j",severity="critical"}'}
  - name: an agent that never gets ready
    interval: 1m
    input_series:
      - {series: 'juneau_ready{instance="ill"}', values: 0x30}
      - {series: 'juneau_ready{instance="well"}', values: 0 0 1x28}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="JuneauAgentNotReady",alertstate="firing",instance="ill",severity="critical"}'}
  - name: break glass, which is not also reported as audit mode
    interval: 1m
    input_series:
      - {series: 'juneau_break_glass{instance="ill"}', values: 1x1500}
      - {series: 'juneau_break_glass{instance="well"}', values: 0x1500}
      - {series: 'juneau_audit_mode{instance="ill"}', values: 1x1500}
      - {series: 'juneau_observe_mode{instance="ill"}', values: 0x1500}
      - {series: 'juneau_audit_mode{instance="observer"}', values: 1x1500}
      - {series: 'juneau_observe_mode{instance="observer"}', values: 1x1500}
      - {series: 'juneau_audit_mode{instance="well"}', values: 0x1500}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 1450m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="JuneauBreakGlass",alertstate="firing",instance="ill",severity="critical"}'}
  - name: a day of audit mode
    interval: 1m
    input_series:
      - {series: 'juneau_break_glass{instance="ill"}', values: 0x1500}
      - {series: 'juneau_break_glass{instance="well"}', values: 0x1500}
      - {series: 'juneau_audit_mode{instance="ill"}', values: 1x1500}
      - {series: 'juneau_audit_mode{instance="well"}', values: 0x60 1x1440}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 1450m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="JuneauNodeLeftInAudit",alertstate="firing",instance="ill",severity="info"}'}
  - name: an object that stays failed
    interval: 1m
    input_series:
      - {series: 'juneau_failed_objects{instance="ill"}', values: 2x30}
      - {series: 'juneau_failed_objects{instance="well"}', values: 0x15 1x15}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="JuneauObjectsFailed",alertstate="firing",instance="ill",severity="warning"}'}
  - name: a crowded map
    interval: 1m
    input_series:
      - {series: 'juneau_map_entries{instance="ill",map="m"}', values: 95x30}
      - {series: 'juneau_map_entries{instance="well",map="m"}', values: 85x30}
      - {series: 'juneau_map_max_entries{instance="ill",map="m"}', values: 100x30}
      - {series: 'juneau_map_max_entries{instance="well",map="m"}', values: 100x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="JuneauMapNearlyFull",alertstate="firing",instance="ill",map="m",severity="warning"}'}
  - name: flows without an entry
    interval: 1m
    input_series:
      - {series: 'juneau_verdicts_total{instance="ill",hook="pod_egress",reason="conntrack_full",verdict="pass"}', values: 0x18 1x10}
      - {series: 'juneau_verdicts_total{instance="well",hook="pod_egress",reason="conntrack_full",verdict="pass"}', values: 7x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="JuneauConntrackFull",alertstate="firing",instance="ill",severity="critical"}'}
  - name: slow enforcement
    interval: 1m
    input_series:
      - {series: 'juneau_enforcement_delay_seconds_bucket{instance="ill",le="5"}', values: 0x30}
      - {series: 'juneau_enforcement_delay_seconds_bucket{instance="well",le="5"}', values: 0+1x30}
      - {series: 'juneau_enforcement_delay_seconds_bucket{instance="ill",le="10"}', values: 0+1x30}
      - {series: 'juneau_enforcement_delay_seconds_bucket{instance="well",le="10"}', values: 0+1x30}
      - {series: 'juneau_enforcement_delay_seconds_bucket{instance="ill",le="+Inf"}', values: 0+1x30}
      - {series: 'juneau_enforcement_delay_seconds_bucket{instance="well",le="+Inf"}', values: 0+1x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="JuneauEnforcementSlow",alertstate="firing",instance="ill",severity="warning"}'}
  - name: a full ring buffer, but not a Pod over its rate
    interval: 1m
    input_series:
      - {series: 'juneau_events_lost_total{instance="ill",stage="kernel"}', values: 0+9x30}
      - {series: 'juneau_events_lost_total{instance="well",stage="kernel"}', values: 5x30}
      - {series: 'juneau_events_lost_total{instance="ill",stage="rate_limit"}', values: 0x30}
      - {series: 'juneau_events_lost_total{instance="well",stage="rate_limit"}', values: 0+9x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="JuneauEventsLost",alertstate="firing",instance="ill",stage="kernel",severity="warning"}'}
  - name: a collector that refuses
    interval: 1m
    input_series:
      - {series: 'juneau_events_lost_total{instance="ill",stage="otlp"}', values: 0x15 3x15}
      - {series: 'juneau_events_lost_total{instance="well",stage="otlp"}', values: 3x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="JuneauCollectorLosesEvents",alertstate="firing",instance="ill",stage="otlp",severity="warning"}'}
  - name: a remote cluster that is away
    interval: 1m
    input_series:
      - {series: 'juneau_remote_cluster_age_seconds{instance="a",remote="ill"}', values: 0+60x30}
      - {series: 'juneau_remote_cluster_age_seconds{instance="b",remote="ill"}', values: 0+60x30}
      - {series: 'juneau_remote_cluster_age_seconds{instance="a",remote="well"}', values: 30x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="JuneauRemoteClusterStale",alertstate="firing",remote="ill",severity="warning"}'}
  - name: history that is not sent
    interval: 1m
    input_series:
      - {series: 'juneau_history_send_lag_seconds{instance="ill"}', values: 0+60x30}
      - {series: 'juneau_history_send_lag_seconds{instance="well"}', values: 45x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="JuneauHistoryNotSent",alertstate="firing",instance="ill",severity="warning"}'}
  - name: history that is not written
    interval: 1m
    input_series:
      - {series: 'juneau_history_failing{instance="ill"}', values: 0x10 1x20}
      - {series: 'juneau_history_failing{instance="well"}', values: 0x18 1x10}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="JuneauHistoryNotWritten",alertstate="firing",instance="ill",severity="warning"}'}
  - name: a full disk
    interval: 1m
    input_series:
      - {series: 'juneau_events_lost_total{instance="ill",stage="flow_log"}', values: 0x15 3x15}
      - {series: 'juneau_events_lost_total{instance="well",stage="flow_log"}', values: 3x30}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: 'ALERTS{alertname="JuneauFlowLogLosesLines",alertstate="firing",instance="ill",stage="flow_log",severity="warning"}'}
