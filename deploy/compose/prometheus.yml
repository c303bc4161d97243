global: {scrape_interval: 15s}
rule_files: [alerts.yaml]
scrape_configs:
  - {job_name: bilatera-gateway, static_configs: [{targets: ["gateway:9464"]}]}
  - {job_name: bilatera-worker, dns_sd_configs: [{names: [worker], type: A, port: 9465}]}
  - {job_name: bilatera-bridge, static_configs: [{targets: ["bridge:9466"]}]}
  - {job_name: bilatera-triton, static_configs: [{targets: ["triton:8002"]}]}
