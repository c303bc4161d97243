apiVersion: 1
providers:
  - {name: Bilatera, type: file, options: {path: /srv/dashboards}}
