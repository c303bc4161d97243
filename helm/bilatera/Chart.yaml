apiVersion: v2
name: bilatera
description: Screens mammogram studies for what readers miss. For research only; no medical device.
type: application
version: 0.4.0
appVersion: 0.4.0
kubeVersion: ">=1.27.0-0"
