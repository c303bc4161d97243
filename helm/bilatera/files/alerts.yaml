# The chart narrows each namespace matcher to its release. docs/runbook.md has a section for each alert.
groups:
  - name: bilatera
    rules:
      - alert: BilateraQueueStalled
        # A long backlog is no stall while studies are finishing.
        expr: |
          max by (namespace, queue) (bilatera_queue_oldest_age_seconds{namespace=~".*", queue="live"}) > 900
          or
          max by (namespace, queue) (bilatera_queue_oldest_age_seconds{namespace=~".*", queue="batch"}) > 900
          unless on (namespace) sum by (namespace) (rate(bilatera_turnaround_seconds_count{namespace=~".*"}[15m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.queue }} queue is not moving.
      - alert: BilateraGatewayDown
        expr: |
          absent(bilatera_dependency_up{namespace=~".*"})
          or max by (namespace, dependency) (bilatera_dependency_up{namespace=~".*"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No gateway can take studies.
      - alert: BilateraStudiesFailing
        expr: |
          sum by (namespace) (increase(bilatera_studies_total{namespace=~".*", outcome="failed"}[1h])) > 0
          or sum by (namespace) (increase(bilatera_pacs_submissions_total{namespace=~".*", outcome="refused"}[1h])) > 0
          or sum by (namespace) (increase(bilatera_pacs_objects_total{namespace=~".*", outcome="refused"}[1h])) > 0
          or sum by (namespace) (increase(bilatera_pacs_associations_total{namespace=~".*", outcome="rejected"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Studies have failed, or could not be taken in, in the last hour.
      - alert: BilateraTritonDown
        expr: |
          max by (namespace) (up{namespace=~".*", job="bilatera-triton"}) == 0
          or absent(up{namespace=~".*", job="bilatera-triton"})
          or sum by (namespace) (rate(bilatera_triton_errors_total{namespace=~".*"}[2m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Triton is not serving the workers' models.
      - alert: BilateraBridgeStalled
        # A pod that cannot start is not scraped at all. The chart drops the last line while the bridge is off.
        expr: |
          max by (namespace) (bilatera_pacs_waiting_oldest_age_seconds{namespace=~".*"}) > 900
          or max by (namespace) (up{namespace=~".*", job="bilatera-bridge"}) == 0
          or absent(up{namespace=~".*", job="bilatera-bridge"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Studies from the PACS are not reaching the gateway.
      - alert: BilateraResultsUndelivered
        expr: |
          max by (namespace) (bilatera_pacs_undelivered_oldest_age_seconds{namespace=~".*"}) > 1800
          or max by (namespace) (bilatera_pacs_held_results{namespace=~".*"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Results are not reaching the PACS.
      - alert: BilateraDeletionFailing
        expr: |
          max by (namespace) (bilatera_deletion_failing{namespace=~".*"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Data of deleted studies is still stored.
      - alert: BilateraDiskFilling
        expr: |
          min by (namespace, volume) (
            label_replace(bilatera_store_free_bytes{namespace=~".*"}, "volume", "store", "", "")
            or label_replace(bilatera_pacs_spool_free_bytes{namespace=~".*"}, "volume", "spool", "", "")
          ) < 10 * 2^30
          or min by (namespace, volume) (label_replace(
            kubelet_volume_stats_available_bytes{namespace=~".*", persistentvolumeclaim=~".*bilatera.*-redis"}
            / kubelet_volume_stats_capacity_bytes, "volume", "redis", "", ""
          )) < 0.3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.volume }} volume is nearly full.
      - alert: BilateraRedisMemory
        expr: |
          max by (namespace) (bilatera_redis_used_bytes{namespace=~".*"} / (bilatera_redis_limit_bytes > 0)) > 0.7
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Redis has used 70% of its memory. At 85%, new studies are refused.
      - alert: BilateraCertificateExpiring
        expr: |
          min by (namespace, certificate) (bilatera_certificate_expiry_timestamp_seconds{namespace=~".*"}) - time() < 21 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The certificate {{ $labels.certificate }} ends within three weeks.
      - alert: BilateraValidationLapsed
        expr: |
          max by (namespace, bundle, stage) (bilatera_validation_lapsed{namespace=~".*"}) > 0
        labels: {severity: critical}
        annotations:
          summary: The validation of {{ $labels.stage }} has lapsed, so it flags nothing.
      - alert: BilateraScoreDrift
        # The largest gap between two cumulative distributions. With 500 scores, chance alone stays under 0.1.
        expr: |
          max by (namespace, bundle, stage) (abs(
            sum by (namespace, bundle, stage, le) (increase(bilatera_score_bucket{namespace=~".*"}[7d]))
            / ignoring (le) group_left () (sum by (namespace, bundle, stage) (increase(bilatera_score_count{namespace=~".*"}[7d])) >= 500)
            - max by (namespace, bundle, stage, le) (bilatera_validation_score_share{namespace=~".*"})
          )) > 0.15
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.stage }} scores have moved away from those that the bundle was validated on.
