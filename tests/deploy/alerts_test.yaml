rule_files: [../../helm/bilatera/files/alerts.yaml]
tests:
  - name: a backlog that moves is no stall, but one that stands is, and so is an old live job
    interval: 1m
    input_series:
      - {series: 'bilatera_queue_oldest_age_seconds{queue="batch"}', values: 5000+60x90}
      - {series: 'bilatera_queue_oldest_age_seconds{queue="live"}', values: 0x59 0+60x30}
      - {series: 'bilatera_turnaround_seconds_count{queue="batch"}', values: 0+5x20 100x35 105+5x35}
    alert_rule_test:
      - {alertname: BilateraQueueStalled, eval_time: 20m}
      - alertname: BilateraQueueStalled
        eval_time: 50m
        exp_alerts: [{exp_labels: {severity: critical, queue: batch}, exp_annotations: {summary: The batch queue is not moving.}}]
      - alertname: BilateraQueueStalled
        eval_time: 85m
        exp_alerts: [{exp_labels: {severity: critical, queue: live}, exp_annotations: {summary: The live queue is not moving.}}]

  - name: the gateway loses Redis, and then is gone itself
    interval: 1m
    input_series:
      - {series: 'bilatera_dependency_up{dependency="redis"}', values: 1x10 0x10 stale}
    alert_rule_test:
      - {alertname: BilateraGatewayDown, eval_time: 12m}
      - alertname: BilateraGatewayDown
        eval_time: 20m
        exp_alerts: [{exp_labels: {severity: critical, dependency: redis}, exp_annotations: &down {summary: No gateway can take studies.}}]
      - {alertname: BilateraGatewayDown, eval_time: 40m, exp_alerts: [{exp_labels: {severity: critical}, exp_annotations: *down}]}

  - name: one failed study is enough, and a refused one is none
    interval: 1m
    input_series:
      - {series: 'bilatera_studies_total{outcome="failed"}', values: 0x10 1x100}
      - {series: 'bilatera_studies_total{outcome="refused"}', values: 0+1x110}
    alert_rule_test:
      - {alertname: BilateraStudiesFailing, eval_time: 9m}
      - alertname: BilateraStudiesFailing
        eval_time: 12m
        exp_alerts: &failing
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Studies have failed, or could not be taken in, in the last hour."}
      - {alertname: BilateraStudiesFailing, eval_time: 90m}

  - name: Triton restarts, then stays away, then is up without the workers' models
    interval: 1m
    input_series:
      - {series: 'up{job="bilatera-triton"}', values: 1x5 0x3 1x10 0x15 1x40}
      - {series: 'bilatera_triton_errors_total{code="NOT_FOUND"}', values: 0x50 1+30x25}
    alert_rule_test:
      - {alertname: BilateraTritonDown, eval_time: 9m}
      - alertname: BilateraTritonDown
        eval_time: 34m
        exp_alerts: &triton [{exp_labels: {severity: critical}, exp_annotations: &models {summary: Triton is not serving the workers' models.}}]
      - {alertname: BilateraTritonDown, eval_time: 70m, exp_alerts: *triton}

  - name: studies and results wait in the bridge
    interval: 1m
    input_series:
      - {series: bilatera_pacs_waiting_oldest_age_seconds, values: 0+60x40}
      - {series: bilatera_pacs_undelivered_oldest_age_seconds, values: 0+60x40}
      - {series: bilatera_pacs_held_results, values: 0x40}
      - {series: 'up{job="bilatera-bridge"}', values: 1x40}
    alert_rule_test:
      - {alertname: BilateraBridgeStalled, eval_time: 10m}
      - alertname: BilateraBridgeStalled
        eval_time: 25m
        exp_alerts: [{exp_labels: {severity: critical}, exp_annotations: &bridge {summary: Studies from the PACS are not reaching the gateway.}}]
      - {alertname: BilateraResultsUndelivered, eval_time: 25m}
      - alertname: BilateraResultsUndelivered
        eval_time: 40m
        exp_alerts: &undelivered [{exp_labels: {severity: critical}, exp_annotations: {summary: Results are not reaching the PACS.}}]

  - name: a presentation state is dropped, and later a result is given up
    interval: 1m
    input_series:
      - {series: 'bilatera_pacs_deliveries_total{outcome="dropped"}', values: 0x5 1x40}
      - {series: 'bilatera_pacs_deliveries_total{outcome="given_up"}', values: 0x25 1x20}
    alert_rule_test:
      - {alertname: BilateraResultsUndelivered, eval_time: 20m}
      - {alertname: BilateraResultsUndelivered, eval_time: 40m, exp_alerts: *undelivered}

  - name: the bridge turns a caller away, and then neither its pod nor Triton's can start
    interval: 1m
    input_series:
      - {series: 'bilatera_pacs_associations_total{outcome="rejected"}', values: 0x5 1x5 stale}
      - {series: 'up{job="bilatera-bridge"}', values: 1x10 stale}
      - {series: 'up{job="bilatera-triton"}', values: 1x10 stale}
    alert_rule_test:
      - {alertname: BilateraStudiesFailing, eval_time: 8m, exp_alerts: *failing}
      - alertname: BilateraBridgeStalled
        eval_time: 30m
        exp_alerts: [{exp_labels: {severity: critical, job: bilatera-bridge}, exp_annotations: *bridge}]
      - alertname: BilateraTritonDown
        eval_time: 30m
        exp_alerts: [{exp_labels: {severity: critical, job: bilatera-triton}, exp_annotations: *models}]

  - name: a deletion fails briefly, and then for long
    interval: 1m
    input_series:
      - {series: bilatera_deletion_failing, values: 1x3 0x10 1x20}
    alert_rule_test:
      - {alertname: BilateraDeletionFailing, eval_time: 12m}
      - alertname: BilateraDeletionFailing
        eval_time: 30m
        exp_alerts: [{exp_labels: {severity: warning}, exp_annotations: {summary: Data of deleted studies is still stored.}}]

  - name: the spool and Redis fill, and a Redis without a limit is never full
    interval: 1m
    input_series:
      - {series: bilatera_store_free_bytes, values: 5e10x60}
      - {series: bilatera_pacs_spool_free_bytes, values: 5e10x20 5e9x40}
      - {series: 'bilatera_redis_used_bytes{namespace="a"}', values: 50x20 80x40}
      - {series: 'bilatera_redis_limit_bytes{namespace="a"}', values: 100x60}
      - {series: 'bilatera_redis_used_bytes{namespace="b"}', values: 80x60}
      - {series: 'bilatera_redis_limit_bytes{namespace="b"}', values: 0x60}
    alert_rule_test:
      - {alertname: BilateraDiskFilling, eval_time: 20m}
      - alertname: BilateraDiskFilling
        eval_time: 50m
        exp_alerts: [{exp_labels: {severity: warning, volume: spool}, exp_annotations: {summary: The spool volume is nearly full.}}]
      - {alertname: BilateraRedisMemory, eval_time: 20m}
      - alertname: BilateraRedisMemory
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a}
            exp_annotations: {summary: "Redis has used 70% of its memory. At 85%, new studies are refused."}

  - name: a certificate ends in three weeks and half an hour
    interval: 1m
    input_series:
      - {series: 'bilatera_certificate_expiry_timestamp_seconds{certificate="redis"}', values: 1816200x60}
    alert_rule_test:
      - {alertname: BilateraCertificateExpiring, eval_time: 25m}
      - alertname: BilateraCertificateExpiring
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, certificate: redis}
            exp_annotations: {summary: The certificate redis ends within three weeks.}

  - name: one stage's validation lapses at a restart
    interval: 1m
    input_series:
      - {series: 'bilatera_validation_lapsed{stage="mine"}', values: 0x9 1x9}
      - {series: 'bilatera_validation_lapsed{stage="anomaly"}', values: 0x19}
    alert_rule_test:
      - {alertname: BilateraValidationLapsed, eval_time: 5m}
      - alertname: BilateraValidationLapsed
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, stage: mine}
            exp_annotations: {summary: "The validation of mine has lapsed, so it flags nothing."}

  - name: a stage begins to break down on every study, at a busy site and a small one, and another does now and then
    interval: 10m
    input_series:
      - {series: 'bilatera_readings_total{namespace="busy", stage="mine", outcome="scored"}', values: 0+20x24 480x24}
      - {series: 'bilatera_readings_total{namespace="busy", stage="mine", outcome="broke_down"}', values: 0x24 20+20x24}
      - {series: 'bilatera_readings_total{namespace="busy", stage="other", outcome="scored"}', values: 0+18x49}
      - {series: 'bilatera_readings_total{namespace="busy", stage="other", outcome="broke_down"}', values: 0+2x49}
      - {series: 'bilatera_readings_total{namespace="small", stage="mine", outcome="scored"}', values: 0x49}
      - {series: 'bilatera_readings_total{namespace="small", stage="mine", outcome="broke_down"}', values: 0x10 2x15 4x10 6x11}
    alert_rule_test:
      - {alertname: BilateraStageBreakingDown, eval_time: 4h}
      - alertname: BilateraStageBreakingDown
        eval_time: 8h
        exp_alerts:
          - exp_labels: {severity: warning, namespace: busy, stage: mine}
            exp_annotations: &breaking {summary: The stage mine breaks down on most studies.}
          - exp_labels: {severity: warning, namespace: small, stage: mine}
            exp_annotations: *breaking

  - name: a full disk stops the gateway's serving, though it reaches everything
    interval: 1m
    input_series:
      - {series: 'bilatera_dependency_up{dependency="store"}', values: 1x30}
      - {series: bilatera_serving, values: 1x10 0x20}
    alert_rule_test:
      - {alertname: BilateraGatewayDown, eval_time: 10m}
      - {alertname: BilateraGatewayDown, eval_time: 20m, exp_alerts: [{exp_labels: {severity: critical}, exp_annotations: *down}]}

  - name: a busy site's one refusal in ten becomes all, and a small site's few are all refused
    interval: 10m
    input_series:
      - {series: 'bilatera_studies_total{namespace="busy", outcome="refused"}', values: 0+1x24 34+10x24}
      - {series: 'bilatera_studies_total{namespace="busy", outcome="screened"}', values: 0+9x24 216x24}
      - {series: 'bilatera_studies_total{namespace="small", outcome="refused"}', values: 0x10 1x10 2x15 3x15}
      - {series: 'bilatera_studies_total{namespace="small", outcome="screened"}', values: 0x50}
    alert_rule_test:
      - {alertname: BilateraStudiesRefused, eval_time: 4h}
      - alertname: BilateraStudiesRefused
        eval_time: 7h
        exp_alerts:
          - {exp_labels: {severity: critical, namespace: busy, part: worker}, exp_annotations: &all {summary: The worker refuses all or nearly all studies.}}
          - {exp_labels: {severity: critical, namespace: small, part: worker}, exp_annotations: *all}

  - name: the gateway and the bridge refuse some, and then all
    interval: 1m
    input_series:
      - {series: 'bilatera_rpcs_total{method="SubmitStudy", code="RESOURCE_EXHAUSTED"}', values: 0+1x150}
      - {series: 'bilatera_submissions_total{queue="live"}', values: 0+1x60 60x90}
      - {series: 'bilatera_pacs_objects_total{outcome="refused"}', values: 0+1x150}
      - {series: 'bilatera_pacs_objects_total{outcome="kept"}', values: 0+1x60 60x90}
    alert_rule_test:
      - {alertname: BilateraStudiesRefused, eval_time: 1h}
      - alertname: BilateraStudiesRefused
        eval_time: 140m
        exp_alerts:
          - {exp_labels: {severity: critical, part: gateway}, exp_annotations: {summary: The gateway refuses all or nearly all studies.}}
          - {exp_labels: {severity: critical, part: bridge}, exp_annotations: {summary: The bridge refuses all or nearly all studies.}}

  - name: one call is denied, and then a program's calls are
    interval: 1m
    input_series:
      - {series: 'bilatera_rpcs_total{method="DeleteStudies", code="PERMISSION_DENIED"}', values: 0x5 1x40 2+1x40}
    alert_rule_test:
      - {alertname: BilateraCallsDenied, eval_time: 19m}
      - {alertname: BilateraCallsDenied, eval_time: 30m}
      - alertname: BilateraCallsDenied
        eval_time: 80m
        exp_alerts: [{exp_labels: {severity: warning, code: PERMISSION_DENIED}, exp_annotations: {summary: The gateway keeps answering PERMISSION_DENIED.}}]

  - name: one worker waits briefly and another for good, as does a task of the bridge
    interval: 1m
    input_series:
      - {series: 'bilatera_outage_seconds_total{instance="a"}', values: 0+60x10 600x40}
      - {series: 'bilatera_outage_seconds_total{instance="b"}', values: 0+60x50}
      - {series: 'bilatera_pacs_chore_up{chore="pull"}', values: 0x10 1x40}
      - {series: 'bilatera_pacs_chore_up{chore="tidy"}', values: 0x50}
    alert_rule_test:
      - {alertname: BilateraWorkerWaiting, eval_time: 20m}
      - alertname: BilateraWorkerWaiting
        eval_time: 40m
        exp_alerts: [{exp_labels: {severity: warning, instance: b}, exp_annotations: {summary: The worker b has waited out an outage for half an hour.}}]
      - {alertname: BilateraBridgeTaskFailing, eval_time: 20m}
      - alertname: BilateraBridgeTaskFailing
        eval_time: 40m
        exp_alerts: [{exp_labels: {severity: warning, chore: tidy}, exp_annotations: {summary: The bridge's task tidy keeps failing.}}]

  - name: a rollout of 20 minutes ends, and then a worker of the old bundle is left
    interval: 1m
    input_series:
      - {series: 'bilatera_bundle_info{job="bilatera-gateway", sha256="new"}', values: 1x120}
      - {series: 'bilatera_bundle_info{job="bilatera-worker", sha256="new"}', values: 1x120}
      - {series: 'bilatera_bundle_info{job="bilatera-worker", sha256="old"}', values: 1x20 stale _x40 1x60}
    alert_rule_test:
      - {alertname: BilateraBundlesDiffer, eval_time: 20m}
      - {alertname: BilateraBundlesDiffer, eval_time: 50m}
      - alertname: BilateraBundlesDiffer
        eval_time: 110m
        exp_alerts: [{exp_labels: {severity: warning}, exp_annotations: {summary: The gateways and workers do not all have the same bundle and version.}}]
