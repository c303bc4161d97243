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
          or on (namespace) max by (namespace) (bilatera_serving{namespace=~".*"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No gateway can take studies.
      - alert: BilateraStudiesFailing
        expr: |
          sum by (namespace) (increase(bilatera_studies_total{namespace=~".*", outcome="failed"}[1h])) > 0
          or sum by (namespace) (increase(bilatera_pacs_submissions_total{namespace=~".*", outcome="refused"}[1h])) > 0
          or sum by (namespace) (increase(bilatera_pacs_objects_total{namespace=~".*", outcome=~"refused|broken"}[1h])) > 0
          or sum by (namespace) (increase(bilatera_pacs_associations_total{namespace=~".*", outcome="rejected"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Studies have failed, or could not be taken in, in the last hour.
      - alert: BilateraStudiesRefused
        # Four in five in an hour, or all of a small site's in a day; or nothing gets past the gateway or the bridge.
        expr: |
          label_replace(
            sum by (namespace) (increase(bilatera_studies_total{namespace=~".*", outcome="refused"}[1h])) >= 5
            > 0.8 * sum by (namespace) (increase(bilatera_studies_total{namespace=~".*", outcome!="cancelled"}[1h]))
            or sum by (namespace) (increase(bilatera_studies_total{namespace=~".*", outcome="refused"}[1d])) >= 3
            unless sum by (namespace) (increase(bilatera_studies_total{namespace=~".*", outcome=~"screened|partial"}[1d])) > 0,
          "part", "worker", "", "")
          or label_replace(
            sum by (namespace) (increase(bilatera_rpcs_total{namespace=~".*", method="SubmitStudy", code=~"INVALID_ARGUMENT|RESOURCE_EXHAUSTED"}[1h])) >= 5
            unless sum by (namespace) (increase(bilatera_submissions_total{namespace=~".*"}[1h])) > 0,
          "part", "gateway", "", "")
          or label_replace(
            sum by (namespace) (increase(bilatera_pacs_objects_total{namespace=~".*", outcome=~"refused|broken"}[1h])) >= 5
            unless sum by (namespace) (increase(bilatera_pacs_objects_total{namespace=~".*", outcome="kept"}[1h])) > 0,
          "part", "bridge", "", "")
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.part }} refuses all or nearly all studies.
      - alert: BilateraStageBreakingDown
        # Such studies still end as screened. A validated stage's error fails its study instead.
        expr: |
          sum by (namespace, stage) (increase(bilatera_readings_total{namespace=~".*", outcome="broke_down"}[1h])) >= 10
          > sum by (namespace, stage) (increase(bilatera_readings_total{namespace=~".*", outcome="scored"}[1h]))
          or sum by (namespace, stage) (increase(bilatera_readings_total{namespace=~".*", outcome="broke_down"}[1d])) >= 5
          unless sum by (namespace, stage) (increase(bilatera_readings_total{namespace=~".*", outcome="scored"}[1d])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The stage {{ $labels.stage }} breaks down on most studies.
      - alert: BilateraNothingArriving
        # The same hours of last week tell a working day from a night. Three days are longer than a weekend.
        expr: |
          sum by (namespace) (increase(bilatera_submissions_total{namespace=~".*", queue="live"}[3h])) == 0
          and sum by (namespace) (increase(bilatera_submissions_total{namespace=~".*", queue="live"}[3h] offset 7d)) >= 10
          or sum by (namespace) (increase(bilatera_submissions_total{namespace=~".*"}[3d])) == 0
          and count by (namespace) (bilatera_submissions_total{namespace=~".*"} offset 3d)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No study is arriving.
      - alert: BilateraCallsDenied
        # One mistyped command is forgotten before this fires.
        expr: |
          sum by (namespace, code) (increase(bilatera_rpcs_total{namespace=~".*", code=~"UNAUTHENTICATED|PERMISSION_DENIED"}[15m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: The gateway keeps answering {{ $labels.code }}.
      - alert: BilateraWorkerWaiting
        # While other workers keep the queue moving, nothing else shows it.
        expr: |
          sum by (namespace, instance) (rate(bilatera_outage_seconds_total{namespace=~".*"}[5m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The worker {{ $labels.instance }} has waited out an outage for half an hour.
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
          or sum by (namespace) (increase(bilatera_pacs_deliveries_total{namespace=~".*", outcome="given_up"}[1d])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Results are not reaching the PACS.
      - alert: BilateraBridgeTaskFailing
        # The two alerts above cover the tasks that submit and deliver.
        expr: |
          min by (namespace, chore) (bilatera_pacs_chore_up{namespace=~".*", chore!~"submit|deliver.*"}) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The bridge's task {{ $labels.chore }} keeps failing.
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
      - alert: BilateraBundlesDiffer
        # A rollout is over sooner, although an old worker has 16 minutes to finish its studies.
        expr: |
          count by (namespace) (count by (namespace, sha256, version) (bilatera_bundle_info{namespace=~".*"})) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The gateways and workers do not all have the same bundle and version.

  # A site's last 7 days are set against its own 28 days before them, or as much of those as Prometheus has kept.
  - name: bilatera-drift
    interval: 30m
    rules:
      - record: bilatera:scores:week
        expr: sum by (namespace, bundle, stage) (increase(bilatera_score_count{namespace=~".*"}[7d]))
      - record: bilatera:scores:before
        expr: sum by (namespace, bundle, stage) (increase(bilatera_score_count{namespace=~".*"}[28d] offset 7d))
      - record: bilatera:score_share:week
        expr: |
          sum by (namespace, bundle, stage, le) (increase(bilatera_score_bucket{namespace=~".*"}[7d]))
          / ignoring (le) group_left () bilatera:scores:week
      - record: bilatera:score_share:before
        expr: |
          sum by (namespace, bundle, stage, le) (increase(bilatera_score_bucket{namespace=~".*"}[28d] offset 7d))
          / ignoring (le) group_left () bilatera:scores:before
      - record: bilatera:flag_rate:week
        expr: |
          sum by (namespace, bundle, stage) (increase(bilatera_calls_total{namespace=~".*", call="flagged"}[7d]))
          / sum by (namespace, bundle, stage) (increase(bilatera_calls_total{namespace=~".*"}[7d]))
      - record: bilatera:flag_rate:before
        expr: |
          sum by (namespace, bundle, stage) (increase(bilatera_calls_total{namespace=~".*", call="flagged"}[28d] offset 7d))
          / sum by (namespace, bundle, stage) (increase(bilatera_calls_total{namespace=~".*"}[28d] offset 7d))
      - alert: BilateraScoreDrift
        # The Kolmogorov-Smirnov distance, for the stages that flag. Chance passes the second bound once in 4,000 weeks,
        # even if a woman's two breasts score alike.
        expr: |
          max without (le) (abs(bilatera:score_share:week{namespace=~".*"} - bilatera:score_share:before)) > 0.1
          > 3 * sqrt(1 / bilatera:scores:week + 1 / bilatera:scores:before)
          and bilatera:flag_rate:week >= 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.stage }} scores have moved away from this site's earlier ones.
      - alert: BilateraFlagRateChanged
        # Flags are so few that all could stop without a drift of 0.1. The last bound is four standard errors.
        expr: |
          (
            bilatera:flag_rate:week{namespace=~".*", stage="combined"} > 2 * bilatera:flag_rate:before
            or bilatera:flag_rate:week{namespace=~".*", stage="combined"} < bilatera:flag_rate:before / 2
          )
          and abs(sqrt(bilatera:flag_rate:week) - sqrt(bilatera:flag_rate:before))
            > 2 * sqrt(1 / bilatera:scores:week + 1 / bilatera:scores:before)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The share of breasts that are flagged has doubled or halved.
      - alert: BilateraFlagRateHigh
        # This needs no history, so it also sees a site whose images are misread from the first day.
        expr: |
          bilatera:flag_rate:week{namespace=~".*", stage="combined"} > 0.25 and bilatera:scores:week >= 200
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of all breasts are flagged.
