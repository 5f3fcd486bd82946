# For `promtool test rules`: no alert fires on a healthy daemon, and each fires on its fault.
rule_files: [../deploy/alerts.yaml]
tests:
  - name: healthy, and working off a backlog
    interval: 1m
    input_series:
      - {series: 'up{job="streamrasch"}', values: 1x40}
      - {series: streamrasch_loop_age_seconds, values: 0x40}
      - {series: streamrasch_ready, values: 1x40}
      - {series: 'streamrasch_lag_records{partition="0"}', values: 9000000-1000x40}
      - {series: streamrasch_records_total, values: 0+1000x40}
      - {series: 'streamrasch_rejects_total{reason="bad_id"}', values: 0+1x40}
      - {series: streamrasch_checkpoint_failures_total, values: 0x40}
      - {series: streamrasch_checkpoint_age_seconds, values: 5x40}
      - {series: streamrasch_check_age_seconds, values: 10x40}
      - {series: streamrasch_state_bytes, values: 1000000x40}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}
  - name: everything is wrong
    interval: 1m
    input_series:
      - {series: 'up{job="streamrasch"}', values: 0x40}
      - {series: streamrasch_loop_age_seconds, values: 0+60x40}
      - {series: streamrasch_ready, values: 0x40}
      - {series: 'streamrasch_lag_records{partition="0"}', values: 200000+1000x40}
      - {series: streamrasch_records_total, values: 0+1000x40}
      - {series: 'streamrasch_rejects_total{reason="bad_id"}', values: 0+50x40}
      - {series: streamrasch_checkpoint_failures_total, values: 0+1x40}
      - {series: streamrasch_checkpoint_age_seconds, values: 1800+60x40}
      - {series: streamrasch_check_age_seconds, values: 0+60x40}
      - {series: streamrasch_state_bytes, values: 900000000x40}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{value: 9}]
  - name: a group is below its own question's baseline, beyond chance
    interval: 1m
    input_series:
      - {series: 'streamrasch:baseline{by="version",group="v1"}', values: 1x9}
      - {series: 'streamrasch_mean{question="tone",by="",group="all",bound="mean"}', values: 3.1x9}
      - {series: 'streamrasch_mean{question="tone",by="",group="all",bound="low"}', values: 3.0x9}
      - {series: 'streamrasch_mean{question="tone",by="",group="all",bound="high"}', values: 3.2x9}
      - {series: 'streamrasch_mean{question="tone",by="version",group="v1",bound="mean"}', values: 3.3x9}
      - {series: 'streamrasch_mean{question="tone",by="version",group="v1",bound="low"}', values: 3.2x9}
      - {series: 'streamrasch_mean{question="tone",by="version",group="v1",bound="high"}', values: 3.4x9}
      # Its interval lies below the baseline's mean, but that has an error too.
      - {series: 'streamrasch_mean{question="tone",by="version",group="v2",bound="mean"}', values: 3.18x9}
      - {series: 'streamrasch_mean{question="tone",by="version",group="v2",bound="low"}', values: 3.08x9}
      - {series: 'streamrasch_mean{question="tone",by="version",group="v2",bound="high"}', values: 3.28x9}
      - {series: 'streamrasch_mean{question="tone",by="version",group="v3",bound="mean"}', values: 3.12x9}
      - {series: 'streamrasch_mean{question="tone",by="version",group="v3",bound="low"}', values: 3.02x9}
      - {series: 'streamrasch_mean{question="tone",by="version",group="v3",bound="high"}', values: 3.22x9}
      # It has too little gold for an interval.
      - {series: 'streamrasch_mean{question="tone",by="version",group="v4",bound="mean"}', values: 1.0x9}
      - {series: 'streamrasch_mean{question="facts",by="version",group="v1",bound="mean"}', values: 2.0x9}
      - {series: 'streamrasch_mean{question="facts",by="version",group="v1",bound="low"}', values: 1.9x9}
      - {series: 'streamrasch_mean{question="facts",by="version",group="v1",bound="high"}', values: 2.1x9}
      - {series: 'streamrasch_mean{question="facts",by="version",group="v3",bound="mean"}', values: 2.0x9}
      - {series: 'streamrasch_mean{question="facts",by="version",group="v3",bound="low"}', values: 1.9x9}
      - {series: 'streamrasch_mean{question="facts",by="version",group="v3",bound="high"}', values: 2.1x9}
      # These are compared with the whole job.
      - {series: 'streamrasch_mean{question="tone",by="region",group="eu",bound="mean"}', values: 3.1x9}
      - {series: 'streamrasch_mean{question="tone",by="region",group="eu",bound="low"}', values: 3.0x9}
      - {series: 'streamrasch_mean{question="tone",by="region",group="eu",bound="high"}', values: 3.2x9}
      - {series: 'streamrasch_mean{question="tone",by="region",group="us",bound="mean"}', values: 2.8x9}
      - {series: 'streamrasch_mean{question="tone",by="region",group="us",bound="low"}', values: 2.7x9}
      - {series: 'streamrasch_mean{question="tone",by="region",group="us",bound="high"}', values: 2.9x9}
    alert_rule_test:
      - alertname: StreamraschBelowBaseline
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, question: tone, by: version, group: v3}
            exp_annotations: {summary: "With version v3, the mean level is below its baseline's beyond chance."}
          - exp_labels: {severity: warning, question: tone, by: region, group: us}
            exp_annotations: {summary: "With region us, the mean level is below its baseline's beyond chance."}
  - name: a bad window is reported for a day, and a bad release for as long as it is there
    interval: 1m
    input_series:
      - {series: 'streamrasch_mean{by="",group="all",bound="mean"}', values: 3.0x1500}
      - {series: 'streamrasch_mean{by="",group="all",bound="low"}', values: 2.9x1500}
      - {series: 'streamrasch_mean{by="",group="all",bound="high"}', values: 3.1x1500}
      - {series: 'streamrasch_mean{by="window",group="2024-05-01T00:00Z",bound="mean"}', values: 2.0x1500}
      - {series: 'streamrasch_mean{by="window",group="2024-05-01T00:00Z",bound="low"}', values: 1.9x1500}
      - {series: 'streamrasch_mean{by="window",group="2024-05-01T00:00Z",bound="high"}', values: 2.1x1500}
      - {series: 'streamrasch_mean{by="version",group="v3",bound="mean"}', values: 2.0x1500}
      - {series: 'streamrasch_mean{by="version",group="v3",bound="low"}', values: 1.9x1500}
      - {series: 'streamrasch_mean{by="version",group="v3",bound="high"}', values: 2.1x1500}
    promql_expr_test:
      - expr: count by (by) (ALERTS{alertname="StreamraschBelowBaseline"})
        eval_time: 23h
        exp_samples: [{labels: '{by="window"}', value: 1}, {labels: '{by="version"}', value: 1}]
      - expr: count by (by) (ALERTS{alertname="StreamraschBelowBaseline"})
        eval_time: 25h
        exp_samples: [{labels: '{by="version"}', value: 1}]
  - name: a worker changes, which is no fault of the set-up
    interval: 1m
    input_series:
      - {series: 'up{job="streamrasch"}', values: 1x40}
      - {series: 'streamrasch_warnings{kind="worker_changed"}', values: _x9 1x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 5m, exp_samples: []}
      - expr: count by (alertname, alertstate) (ALERTS)
        eval_time: 30m
        exp_samples: [{labels: '{alertname="StreamraschWorkerChanged",alertstate="firing"}', value: 1}]
