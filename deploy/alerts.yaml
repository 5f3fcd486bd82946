# Prometheus alert rules, for a scrape job named streamrasch. docs/reference.md lists the metrics.
groups:
  - name: streamrasch
    rules:
      - alert: StreamraschDown
        expr: up{job="streamrasch"} == 0 or absent(up{job="streamrasch"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A daemon is not answering. Its last log line says why it stopped.

      - alert: StreamraschStalled
        expr: streamrasch_loop_age_seconds > 120
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The loop has stopped going round. Check the state volume, then restart the daemon.

      - alert: StreamraschNotReady
        expr: streamrasch_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The daemon is still waiting for the broker or the topic, or still restoring.

      - alert: StreamraschWarns
        expr: streamrasch_warnings{kind!~"target|worker_changed"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Something is set up in a way that may lose or spoil results. The page and the log say what, and the fix.

      - alert: StreamraschFallingBehind
        expr: >
          sum without (partition) (streamrasch_lag_records) > 100000
          and sum without (partition) (deriv(streamrasch_lag_records[10m])) >= 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The lag is large and is not shrinking. Catch up before the topic's retention passes.

      - alert: StreamraschPosteriorsStale
        expr: streamrasch_check_age_seconds > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Some items have not been checked against the posterior topic for minutes. Look at the lag and the CPU.

      - alert: StreamraschRejects
        expr: >
          sum without (reason) (rate(streamrasch_rejects_total[10m]))
          > 0.01 * rate(streamrasch_records_total[10m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of records are rejected. The rejects topic gives each one's reason.

      - alert: StreamraschCheckpointsFail
        expr: increase(streamrasch_checkpoint_failures_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A checkpoint could not be written. The state volume may be full.

      - alert: StreamraschCheckpointOld
        expr: streamrasch_checkpoint_age_seconds > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No checkpoint for half an hour. A restart would have to read all of that again.

      # Set this to about 40% of the memory limit: writing a checkpoint may copy the state.
      - alert: StreamraschStateLarge
        expr: streamrasch_state_bytes > 800e6
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The state is nearing the memory limit. Set a horizon, raise the limit or add members.

  # What is rated, and who rates it. docs/monitoring.md shows how to name a tag's baseline, as `streamrasch:baseline`.
  - name: streamrasch-quality
    rules:
      # For each group, the figures of its tag's baseline. A tag with none is compared with the whole job.
      - record: streamrasch:baseline_mean
        expr: >
          0 * streamrasch_mean + ignoring (group) group_left ()
            (streamrasch_mean and on (by, group) streamrasch:baseline)
          or 0 * (streamrasch_mean{by!=""} unless on (by) streamrasch:baseline) + ignoring (by, group) group_left ()
            streamrasch_mean{by=""}

      # The upper end of the 95% interval for a group's mean less its baseline's, as `estimate --baseline` gives it.
      - record: streamrasch:diff_high
        expr: >
          streamrasch_mean{bound="mean"} - ignoring (bound) streamrasch:baseline_mean{bound="mean"}
          + sqrt(
            (streamrasch_mean{bound="high"} - ignoring (bound) streamrasch_mean{bound="mean"}) ^ 2
            + (streamrasch:baseline_mean{bound="mean"} - ignoring (bound) streamrasch:baseline_mean{bound="low"}) ^ 2
          )

      # A window that has passed cannot get better, so its alert ends after a day.
      - alert: StreamraschBelowBaseline
        expr: >
          streamrasch:diff_high < 0
          unless on (job, question, by, group) streamrasch:diff_high{by=~"(.+,)?window(,.+)?"} offset 1d < 0
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: >-
            With {{ $labels.by }} {{ $labels.group }}, the mean level is below its baseline's beyond chance.

      - alert: StreamraschWorkerChanged
        expr: streamrasch_warnings{kind="worker_changed"} > 0
        labels: {severity: warning}
        annotations:
          summary: A worker or judge has begun to answer differently. The page and the log say who, when and which way.
