# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]

tests:
  - name: a busy, healthy zone is quiet, also while one worker restarts
    interval: 1m
    input_series:
      - { series: 'zonecast_ready{job="z", instance="a"}', values: 1x30 }
      - { series: 'zonecast_ready{job="z", instance="b"}', values: 1x26 stale 0 0 1 }
      - { series: 'zonecast_hosts{job="z", state="up"}', values: 10x30 }
      - { series: 'zonecast_hosts{job="z", state="silent"}', values: 0x26 1x3 }
      - { series: 'zonecast_capacity{job="z", resource="vcpus"}', values: 100x30 }
      - { series: 'zonecast_allocated{job="z", resource="vcpus"}', values: 90x30 }
      - { series: 'zonecast_capacity{job="z", resource="disk_gb"}', values: 0x30 }
      - { series: 'zonecast_allocated{job="z", resource="disk_gb"}', values: 20x30 }
      - { series: 'zonecast_refused_total{job="z", cause="ram"}', values: 0x25 1x4 }
      - { series: 'zonecast_rejected_total{job="z"}', values: 7x26 0x3 }
      - { series: 'zonecast_rejected_messages{job="z", queue="kept"}', values: 0x26 1x3 }
      - { series: 'zonecast_rejected_messages{job="z", queue="bounded"}', values: 5000x30 }
      - { series: 'zonecast_ledger_disagreements_total{job="z"}', values: 0x30 }
      - { series: 'zonecast_bad_reports_total{job="z"}', values: 0x25 1x4 }
      - { series: 'zonecast_journal_lag_seconds{job="z"}', values: 5x30 }
      - { series: 'zonecast_problems{job="z", kind="claims_overdue", place="here"}', values: 0x30 }
      - { series: 'zonecast_problems{job="z", kind="guests_crashed", place="here"}', values: 0x26 1x3 }
      - { series: 'zonecast_problems{job="z", kind="hosts_down", place="below"}', values: 0x26 1x3 }
      - { series: 'zonecast_overdue_handovers{job="z"}', values: 0x30 }
      - { series: 'zonecast_child_up{job="z", zone="east", instance="a"}', values: 1x30 }
      - { series: 'zonecast_child_up{job="z", zone="east", instance="b"}', values: 0x30 }
      - { series: 'zonecast_request_duration_seconds_bucket{job="z", le="1"}', values: 0+995x30 }
      - { series: 'zonecast_request_duration_seconds_bucket{job="z", le="5"}', values: 0+1000x30 }
      - { series: 'zonecast_request_duration_seconds_bucket{job="z", le="+Inf"}', values: 0+1000x30 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: [] }

  - name: each zone's workers are counted apart
    interval: 1m
    input_series:
      - { series: 'zonecast_ready{job="gone", instance="a"}', values: 1x5 stale }
      - { series: 'zonecast_ready{job="unready", instance="b"}', values: 1x5 0x25 }
      - { series: 'zonecast_ready{job="halved", instance="c"}', values: 1x30 }
      - { series: 'zonecast_ready{job="halved", instance="d"}', values: 1x5 0x25 }
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="ZonecastNoWorkerAnswers", job="gone"}', value: 1 }
          - { labels: '{alertname="ZonecastNoWorkerReady", job="unready"}', value: 1 }
          - { labels: '{alertname="ZonecastOneWorkerLeft", job="halved"}', value: 1 }

  - name: each trouble raises one alert
    interval: 1m
    input_series:
      - { series: 'zonecast_hosts{job="z", state="silent", instance="a"}', values: 1x30 }
      - { series: 'zonecast_hosts{job="z", state="silent", instance="b"}', values: 1x30 }
      - { series: 'zonecast_capacity{job="z", resource="vcpus"}', values: 100x30 }
      - { series: 'zonecast_allocated{job="z", resource="vcpus"}', values: 91x30 }
      - { series: 'zonecast_refused_total{job="z", cause="ram"}', values: 0+1x30 }
      - { series: 'zonecast_rejected_total{job="z"}', values: 0x27 1x2 }
      - { series: 'zonecast_rejected_messages{job="z", queue="kept"}', values: 1x30 }
      - { series: 'zonecast_rejected_messages{job="z", queue="bounded"}', values: 5001x30 }
      - { series: 'zonecast_ledger_disagreements_total{job="z"}', values: 0x27 1x2 }
      - { series: 'zonecast_bad_reports_total{job="z"}', values: 0+1x30 }
      - { series: 'zonecast_journal_lag_seconds{job="z"}', values: 6x30 }
      - { series: 'zonecast_problems{job="z", kind="hosts_down", place="here"}', values: 1x30 }
      - { series: 'zonecast_problems{job="z", kind="drivers_failing", place="here"}', values: 1x30 }
      - { series: 'zonecast_problems{job="z", kind="guests_crashed", place="here"}', values: 1x30 }
      - { series: 'zonecast_problems{job="z", kind="moves_stuck", place="here"}', values: 1x30 }
      - { series: 'zonecast_problems{job="z", kind="leases_at_risk", place="here"}', values: 1x30 }
      - { series: 'zonecast_problems{job="z", kind="claims_overdue", place="here"}', values: 1x30 }
      - { series: 'zonecast_problems{job="z", kind="hosts_silent", place="below"}', values: 1x30 }
      - { series: 'zonecast_overdue_handovers{job="z"}', values: 1x30 }
      - { series: 'zonecast_child_up{job="z", zone="east"}', values: 0x30 }
      - { series: 'zonecast_request_duration_seconds_bucket{job="z", le="1"}', values: 0+980x30 }
      - { series: 'zonecast_request_duration_seconds_bucket{job="z", le="5"}', values: 0+1000x30 }
      - { series: 'zonecast_request_duration_seconds_bucket{job="z", le="+Inf"}', values: 0+1000x30 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="ZonecastBadReports"}', value: 1 }
          - { labels: '{alertname="ZonecastChildDown"}', value: 1 }
          - { labels: '{alertname="ZonecastClaimsOverdue"}', value: 1 }
          - { labels: '{alertname="ZonecastHandoversOverdue"}', value: 1 }
          - { labels: '{alertname="ZonecastHostsSilent"}', value: 1 }
          - { labels: '{alertname="ZonecastLedgersDisagree"}', value: 1 }
          - { labels: '{alertname="ZonecastNearlyFull"}', value: 1 }
          - { labels: '{alertname="ZonecastRefusing"}', value: 1 }
          - { labels: '{alertname="ZonecastRejectedMessagesWait"}', value: 1 }
          - { labels: '{alertname="ZonecastRejectedQueueFilling"}', value: 1 }
          - { labels: '{alertname="ZonecastRequestsRejected"}', value: 1 }
          - { labels: '{alertname="ZonecastSlowRequests"}', value: 1 }
          - { labels: '{alertname="ZonecastWorkerLags"}', value: 1 }
          - { labels: '{alertname="ZonecastHostsDown"}', value: 1 }
          - { labels: '{alertname="ZonecastDriversFailing"}', value: 1 }
          - { labels: '{alertname="ZonecastGuestsCrashed"}', value: 1 }
          - { labels: '{alertname="ZonecastMovesStuck"}', value: 1 }
          - { labels: '{alertname="ZonecastLeasesAtRisk"}', value: 1 }
          - { labels: '{alertname="ZonecastProblemsBelow"}', value: 1 }
