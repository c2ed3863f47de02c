# SPDX-License-Identifier: GPL-2.0
# Example alerts for the output of hugemap status --prometheus.
groups:
  - name: hugemapfs
    rules:
      - alert: HugemapfsDown
        expr: hugemapfs_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The daemon of {{ $labels.mountpoint }} is dead or stuck. Run hugemap doctor."
      - alert: HugemapfsRestarting
        expr: increase(hugemapfs_restarts_total[1h]) > 2
        labels: {severity: warning}
        annotations:
          summary: "The daemon of {{ $labels.mountpoint }} keeps dying. Read its log."
      - alert: HugemapfsNotTracing
        expr: hugemapfs_tracing == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The daemon of {{ $labels.mountpoint }} cannot see faults. Run hugemap doctor."
      - alert: HugemapfsShortOfHugePages
        expr: rate(hugemapfs_jobs_no_memory_total[15m]) > rate(hugemapfs_windows_collapsed_total[15m])
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Most promotions on {{ $labels.mountpoint }} find no 2 MiB of free memory."
      - alert: HugemapfsBudgetSpent
        expr: hugemapfs_budget_used_bytes > 0.95 * hugemapfs_budget_bytes
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.mountpoint }} has spent its budget, and reads nothing more ahead."
      - alert: HugemapfsJobsFailing
        expr: rate(hugemapfs_jobs_failed_total[15m]) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Jobs on {{ $labels.mountpoint }} fail. Look for I/O errors in the kernel's log."
