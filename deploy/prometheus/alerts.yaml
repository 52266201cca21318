# Scrape every worker, with one job for each zone. All of a zone's workers hold the same ledger, so
# its gauges are taken by `max`; each counts its own work, so counters are taken by `sum`.
groups:
  - name: zonecast
    rules:
      - alert: ZonecastNoWorkerReady
        expr: max by (job) (zonecast_ready) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No worker is taking requests. Run `zonecast doctor`.

      - alert: ZonecastNoWorkerAnswers
        # A worker that is gone exports nothing, so this asks which jobs had workers in the last day.
        expr: max by (job) (max_over_time(zonecast_ready[1d])) unless max by (job) (zonecast_ready)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No worker can be scraped. Check that they run, and the scraper's token.

      - alert: ZonecastLedgersDisagree
        expr: sum by (job) (increase(zonecast_ledger_disagreements_total[10m])) > 0
        labels: { severity: critical }
        annotations:
          summary: Workers read the journal differently. Run `zonecast status`, and restart the odd one out.

      - alert: ZonecastOneWorkerLeft
        expr: sum by (job) (zonecast_ready) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Only one worker is ready. Start another.

      - alert: ZonecastWorkerLags
        expr: zonecast_journal_lag_seconds > 5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A worker is over 5 s behind the journal. Check its CPU and the broker's disk.

      - alert: ZonecastSlowRequests
        expr: histogram_quantile(0.99, sum by (job, le) (rate(zonecast_request_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: One request in a hundred takes over a second. Run `zonecast status`.

      - alert: ZonecastHostsSilent
        expr: max by (job) (zonecast_hosts{state="silent"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Hosts have stopped reporting. Run `zonecast hosts`.

      - alert: ZonecastHostsDown
        expr: max by (job) (zonecast_problems{kind="hosts_down", place="here"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Hosts that have guests are down. Run `zonecast status`.

      - alert: ZonecastDriversFailing
        expr: max by (job) (zonecast_problems{kind="drivers_failing", place="here"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Hosts cannot list their guests. Run `zonecast hosts --state failing`.

      - alert: ZonecastGuestsCrashed
        expr: max by (job) (zonecast_problems{kind="guests_crashed", place="here"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Guests have crashed, and do not run. Run `zonecast status`.

      - alert: ZonecastMovesStuck
        expr: max by (job) (zonecast_problems{kind="moves_stuck", place="here"}) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Moves or resizes do not end. Run `zonecast status`.

      - alert: ZonecastLeasesAtRisk
        expr: max by (job) (zonecast_problems{kind="leases_at_risk", place="here"}) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: Leases have nowhere to run. Run `zonecast lease list`.

      - alert: ZonecastProblemsBelow
        expr: max by (job, kind) (zonecast_problems{place="below"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A zone below this one has {{ $labels.kind }}. Run `zonecast status`.

      - alert: ZonecastClaimsOverdue
        expr: max by (job) (zonecast_problems{kind="claims_overdue", place="here"}) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Instances hold room, and no host has listed them. Run `zonecast list`.

      - alert: ZonecastNearlyFull
        expr: max by (job, resource) (zonecast_allocated / (zonecast_capacity > 0)) > 0.9
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over 90% of {{ $labels.resource }} is allocated. Run `zonecast capacity`.

      - alert: ZonecastRefusing
        expr: sum by (job, cause) (rate(zonecast_refused_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Requests keep being refused for {{ $labels.cause }}. Run `zonecast explain`.

      - alert: ZonecastRequestsRejected
        expr: sum by (job) (increase(zonecast_rejected_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Requests could not be read. Run `zonecast rejected list`.

      - alert: ZonecastRejectedMessagesWait
        expr: max by (job) (zonecast_rejected_messages{queue="kept"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Requests or hand-overs that nobody will send again wait for an operator. Run `zonecast rejected list`.

      - alert: ZonecastRejectedQueueFilling
        expr: max by (job) (zonecast_rejected_messages{queue="bounded"}) > 5000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Unreadable requests and expired calls pile up, and past 10,000 the oldest go. Run `zonecast rejected list`.

      - alert: ZonecastBadReports
        expr: max by (job) (increase(zonecast_bad_reports_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Reports cannot be read. The workers' logs name the host and the field.

      - alert: ZonecastChildDown
        expr: max by (job, zone) (zonecast_child_up) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The child zone {{ $labels.zone }} does not answer. Run `zonecast zones`.

      - alert: ZonecastHandoversOverdue
        expr: max by (job) (zonecast_overdue_handovers) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A child zone has not answered for instances that it was handed. Run `zonecast zones`.
