# For this scrape job, whose token is a reader's:
#   - job_name: tradeonce
#     authorization: { credentials_file: /etc/prometheus/tradeonce.token }
#     static_configs: [{ targets: ["127.0.0.1:8650"] }]
groups:
  - name: tradeonce
    rules:
      - alert: TradeonceUnreachable
        expr: up{job="tradeonce"} == 0 or absent(up{job="tradeonce"})
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "The daemon {{ $labels.instance }} does not answer. Its orders stand at the broker, unwatched"
          next: journalctl -u tradeonce
      - alert: TradeonceAccountDown
        expr: max by (account) (tradeonce_up) == 0
        for: 30s
        labels: { severity: page }
        annotations:
          summary: "No daemon runs {{ $labels.account }}"
          next: "tradeonce doctor --account {{ $labels.account }}"
      - alert: TradeonceNeedsYou
        expr: tradeonce_alerts{code!~"unresolved|breaker|stream_down|latency|unknown_rate|no_price"} > 0
        labels: { severity: page }
        annotations: &standing
          summary: "{{ $labels.account }} has the alert {{ $labels.code }}; see that entry in the runbook"
          next: "tradeonce health --account {{ $labels.account }}"
      - alert: TradeonceNotRecovering
        expr: tradeonce_alerts{code=~"unresolved|breaker"} > 0
        for: 1m
        labels: { severity: page }
        annotations: *standing
      - alert: TradeonceDegraded
        expr: tradeonce_alerts{code=~"stream_down|latency|unknown_rate|no_price"} > 0
        for: 5m
        labels: { severity: warning }
        annotations: *standing
      - alert: TradeonceBookStale
        expr: time() - tradeonce_reconciled_timestamp_seconds > 300
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.account }} has not read the broker's book for over five minutes"
          next: "tradeonce reconcile --account {{ $labels.account }}"
      - alert: TradeonceHalted
        expr: tradeonce_halted == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.account }} is still halted"
          next: "tradeonce health --account {{ $labels.account }}"
      - alert: TradeonceRateLimitSpent
        expr: max_over_time(tradeonce_rate_limit_headroom[5m]) < 0.25 and on (instance, account) tradeonce_queue_depth > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.account }} keeps queueing for the broker's limit {{ $labels.limit }}"
          next: "tradeonce list --state pending --account {{ $labels.account }}"
      - alert: TradeonceSlowCommits
        expr: histogram_quantile(0.99, rate(tradeonce_commit_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The journal of {{ $labels.account }} is slow, and every order waits for it"
          next: "tradeonce doctor --account {{ $labels.account }}"
      - alert: TradeonceWebhookFailing
        expr: increase(tradeonce_webhook_failures_total[10m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Alerts of {{ $labels.account }} are not reaching a webhook"
          next: journalctl -u tradeonce
